"""A trained simulator as a file that runs without Python."""
