"""The GPT, its files, its backends, training and importing. Knows nothing of HTTP."""
