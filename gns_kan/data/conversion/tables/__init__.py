"""A file's tables, and which of their columns has which role."""
