"""A model that runs as its owner's code: how to call it, and what a few calls show about it."""
