"""A file for each use case, named after its route, and the parameters, results and steps that they share."""
