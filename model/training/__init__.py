"""Training a letter model on text files, and measuring its loss."""
