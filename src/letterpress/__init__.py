"""Letterpress: small GPTs, fast and repeatable."""
