"""Each route parses, calls the core and renders."""
