"""The root of every failure that a user can mend."""


class LetterpressError(Exception):
    """A mistake in what the user gave us. The message is one line that says what to change."""
