"""Made-up product titles, for the benchmarks on a model of lines."""

import random
from collections.abc import Iterator

MAX_LENGTH = 60  # letters
BRANDS = ("Acme", "Northwind", "Contoso", "Fabrikam", "Globex", "Initech", "Blue Heron", "Tailspin", "Oak & Ash")
COLOURS = ("Black", "White", "Silver", "Navy Blue", "Red", "Forest Green", "Graphite", "Rose Gold")
PACKS = ("", "", "", " (2 Pack)", " (4 Pack)", " - Gift Box", " - Refurbished")
SIZES = {
    "Water Bottle": ("350ml", "500ml", "750ml", "1L"),
    "Insulated Travel Mug": ("12oz", "16oz", "20oz"),
    "Wireless Mouse": ("1600 DPI", "3200 DPI"),
    "Wireless Earbuds": ("24h Battery", "40h Battery"),
    "Mechanical Keyboard": ("61 Keys", "87 Keys", "104 Keys"),
    "USB-C Charging Cable": ("0.5m", "1m", "2m", "3m"),
    "Power Bank": ("5000mAh", "10000mAh", "20000mAh"),
    "LED Desk Lamp": ("5W", "8W", "12W"),
    "Laptop Sleeve": ("13 inch", "14 inch", "16 inch"),
    "Hiking Backpack": ("20L", "35L", "50L"),
    "Yoga Mat": ("4mm", "6mm", "10mm"),
    "Non-Stick Frying Pan": ("20cm", "24cm", "28cm"),
    "Chef's Knife": ("15cm", "20cm"),
    "Cotton Bath Towel": ("70x140cm", "90x180cm"),
    "Wind Jacket": ("Size S", "Size M", "Size L", "Size XL"),
    "Café Press": ("3 Cups", "8 Cups"),
}


def titles(seed: int) -> Iterator[str]:
    """An endless series, in which some brands and colours are far more common than others."""
    chooser = random.Random(seed)

    def favouring_the_first(choices: tuple[str, ...]) -> str:
        return chooser.choices(choices, [1 / rank for rank in range(1, len(choices) + 1)])[0]

    while True:
        brand, colour = favouring_the_first(BRANDS), favouring_the_first(COLOURS)
        product, sizes = chooser.choice(list(SIZES.items()))
        title = f"{brand} {product} {chooser.choice(sizes)}, {colour}{chooser.choice(PACKS)}"
        if len(title) <= MAX_LENGTH:
            yield title
