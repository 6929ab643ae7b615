"""Each contender has `timer(workload, cleanup)`, and each peer `probabilities(tokens)` too."""


class PeerUnfit(Exception):
    """The peer is left out, for the reason that the message gives."""
