"""Pairs of input and output functions, from files or from the built-in problems."""
