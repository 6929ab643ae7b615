"""Finding each tensor's place in a GPT. Every tensor gets a place, or the model is refused."""
