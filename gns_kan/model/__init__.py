"""The simulator: features, encode-process-decode, and its files."""
