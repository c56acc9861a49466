"""From the paths that a user names to runs, each as a series of files."""
