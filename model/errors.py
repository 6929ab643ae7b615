"""The root of every failure that a user can mend."""


class LetterpressError(Exception):
    """A mistake in what the user gave us. The message is one line that says what to change."""


class DoesNotFit(LetterpressError):
    """The kernel cannot compute what this model computes. The message goes on to show how to serve it as it is."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return (
            f"{self.cause}. Your own code can serve the model as it is:\n"
            "    gpt = letterpress.load(model, vocabulary)\n"
            "    gpt.serve()\n"
            "Or define model and vocabulary in a file, and run: letterpress serve --model mine.py"
        )
