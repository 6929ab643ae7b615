"""Continuous batching: from sequences of tokens to bursts on a backend, and back."""
