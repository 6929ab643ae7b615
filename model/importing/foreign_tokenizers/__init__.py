"""Tokenizers of other libraries, converted to the tokenizer.json that a model folder keeps."""
