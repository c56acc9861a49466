"""The files that a dataset's splits come in: one module for each."""
