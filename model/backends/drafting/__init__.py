"""Exact speculative decoding: cheap weights draft tokens, and one pass of the real ones checks them."""
