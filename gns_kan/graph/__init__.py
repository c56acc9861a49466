"""Exact neighbour search, and the graphs that are built from it."""
