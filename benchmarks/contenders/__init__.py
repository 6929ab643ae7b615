"""Each contender has `probabilities(tokens)` and `measure(workload, seconds)`."""
