"""From a solver's output to a dataset."""
