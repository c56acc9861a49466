"""Whole jobs, as the commands run them: open the inputs, do the work, and publish the results."""
