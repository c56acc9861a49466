"""The optimiser, the learning rate schedule and the training budget, for both packages."""
