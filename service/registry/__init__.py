"""The models by name: finding, loading and reloading them, and the memory that they leave for requests."""
