"""From a run's frames to each particle's path over evenly spaced frames."""
