"""Each contender has `measure(workload, seconds)`, and each peer `probabilities(tokens)` too."""
