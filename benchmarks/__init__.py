"""Letterpress beside its peers, on the same weights in one run. `make bench` runs it."""
