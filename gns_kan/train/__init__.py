"""Training: the loop, the optimiser and TensorBoard."""
