"""Turning other programs' checkpoints into models, or refusing them with a reason."""
