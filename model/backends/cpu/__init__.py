"""The tuned CPU kernel. `forward.py` is the model; the other files are what it stands on."""
