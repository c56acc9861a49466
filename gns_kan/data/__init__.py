"""Trajectories, metadata, file formats and training samples."""
