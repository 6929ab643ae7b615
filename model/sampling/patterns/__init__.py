"""Patterns, JSON schemas and banned strings become one automaton over bytes.

A short pattern can need millions of states, and outlines-core cannot be stopped once it has begun. So this package
runs as a process of its own, with limits on its time and memory. To start quickly, it does not import NumPy.
"""
