"""Searches that take several steps of the model: letters from subwords, and whole words and lines."""
