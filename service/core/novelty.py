"""`novel`: samples that differ from each other and from every line that the model was trained on."""

import unicodedata

from letterpress.service.core.served import ServedModel
from letterpress.service.errors import InvalidRequest, Unsupported

MIN_DRAWS, DRAWS_FOR_EACH = 256, 32
MIN_AT_ONCE = 16


class Novelty:
    """Samples are offered in the order of their seeds, so which ones are kept follows from the first seed alone."""

    def __init__(self, model: ServedModel, wanted: int) -> None:
        """The request wants so many samples of each prompt."""
        if model.known_lines is None:
            raise Unsupported(
                f"novel needs digests of the lines that {model.name} was trained on, and its folder has none; "
                "train it with --lines, or import it with its corpus of lines",
                "novel",
            )
        self._known, self._tokenizer, self._wanted = model.known_lines, model.tokenizer, wanted
        self._taken: set[str] = set()
        self.at_once = max(wanted, MIN_AT_ONCE)  # samples in a round of draws
        self.max_draws = MIN_DRAWS + DRAWS_FOR_EACH * wanted

    def begun_line(self, context: list[int]) -> str:
        """The prompt's part of the line that its samples finish."""
        breaks = {self._tokenizer.start, *self._tokenizer.ends}
        first = max([index + 1 for index, token in enumerate(context) if token in breaks], default=0)
        return self._tokenizer.decode(context[first:]).rpartition("\n")[2]

    def accepts(self, text: str) -> bool:
        text = unicodedata.normalize("NFC", text.strip())
        if not text or text in self._taken or any(line in self._known for line in text.splitlines()):
            return False
        self._taken.add(text)
        return True

    def too_few(self, found: int, draws: int) -> InvalidRequest:
        return InvalidRequest(
            f"novel: {draws:,} draws gave only {found} new samples of the {self._wanted} asked for; "
            "ask for fewer, raise the temperature, or allow more",
            "novel",
        )
