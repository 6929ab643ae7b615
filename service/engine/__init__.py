"""Runs the sequences of all requests in batches: admission, scheduling, the KV cache and the worker threads."""
