"""What computes the model: one interface, a torch backend and the CPU kernel."""
