"""Deep operator networks with Kolmogorov-Arnold or MLP branches and trunks."""
