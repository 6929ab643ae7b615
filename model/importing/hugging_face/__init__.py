"""Models in Hugging Face's format. Their config records every setting, so nothing is guessed."""
