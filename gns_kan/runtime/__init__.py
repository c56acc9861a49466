"""Devices, ranks, atomic files and flag parsing."""
