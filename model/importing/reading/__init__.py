"""Reading a checkpoint file without running anything in it."""
