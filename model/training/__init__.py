"""Training and fine-tuning a model on text files, and measuring how good it is."""
