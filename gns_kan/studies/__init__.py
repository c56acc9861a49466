"""Studies that take many rollouts: back-analysis and ensembles."""
