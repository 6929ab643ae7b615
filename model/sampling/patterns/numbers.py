"""A pattern for the JSON numbers between two bounds."""

import math
import os
from fractions import Fraction
from typing import Any

UNBOUNDED = 10**15  # stands in for a missing bound; a float holds every integer up to it
LEAST_DECIMALS, MOST_DECIMALS = 2, 12
BOUNDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")


def bounded_number(schema: dict[str, Any], is_integer: bool) -> str | None:
    """None if there is no such number. Fractions get as many decimals as the bounds have, or two."""
    bounds = {name: Fraction(str(schema[name])) for name in BOUNDS if name in schema}
    most_decimals = 0 if is_integer else LEAST_DECIMALS
    while not is_integer and most_decimals < MOST_DECIMALS and _are_finer(bounds, most_decimals - 1):
        most_decimals += 1

    options = []
    for decimals in range(most_decimals + 1):
        low, high = _scaled_range(bounds, 10**decimals)
        options += _unsigned(max(low, 0), high, decimals)
        options += [f"-{option}" for option in _unsigned(max(-high, 1), -low, decimals)]
    return "|".join(options) or None


def _are_finer(bounds: dict[str, Fraction], decimals: int) -> bool:
    return any((bound * 10**decimals).denominator > 1 for bound in bounds.values())


def _scaled_range(bounds: dict[str, Fraction], scale: int) -> tuple[int, int]:
    """The least and the greatest integer that are within the bounds when divided by `scale`."""
    far = (UNBOUNDED + max(map(abs, bounds.values()))) * scale
    scaled = {name: bound * scale for name, bound in bounds.items()}
    low = max(math.ceil(scaled.get("minimum", -far)), math.floor(scaled.get("exclusiveMinimum", -far)) + 1)
    high = min(math.floor(scaled.get("maximum", far)), math.ceil(scaled.get("exclusiveMaximum", far)) - 1)
    return low, high


def _unsigned(low: int, high: int, decimals: int) -> list[str]:
    """Patterns for low / 10**decimals up to high / 10**decimals: one for each count of digits."""
    options = []
    while low <= high:
        digits = max(len(str(low)), decimals + 1)
        last = min(high, 10**digits - 1)
        options.append(_between(_written(low, decimals), _written(last, decimals)))
        low = last + 1
    return options


def _written(number: int, decimals: int) -> str:
    whole, fraction = divmod(number, 10**decimals)
    return f"{whole}.{fraction:0{decimals}}" if decimals else str(whole)


def _between(low: str, high: str) -> str:
    """The numerals from `low` to `high`, which have one length, and their points in one place."""
    shared = os.path.commonprefix([low, high])
    prefix = shared.replace(".", r"\.")
    if low == high:
        return prefix
    first, last = int(low[len(shared)]), int(high[len(shared)])
    low, high = low[len(shared) + 1 :], high[len(shared) + 1 :]
    zeros, nines = (_with_every_digit(low, digit) for digit in "09")

    options = []
    if low != zeros:
        options.append(f"{first}{_between(low, nines)}")
        first += 1
    if high != nines:
        options.append(f"{last}{_between(zeros, high)}")
        last -= 1
    if first <= last:
        options.append(f"[{first}-{last}]" + zeros.replace(".", r"\.").replace("0", "[0-9]"))
    return f"{prefix}(?:{'|'.join(options)})"


def _with_every_digit(numeral: str, digit: str) -> str:
    return "".join(["." if symbol == "." else digit for symbol in numeral])
