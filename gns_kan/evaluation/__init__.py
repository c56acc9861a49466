"""A simulator's errors and diagnostics against true trajectories."""
