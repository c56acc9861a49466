"""A material point method solver that makes training data."""
