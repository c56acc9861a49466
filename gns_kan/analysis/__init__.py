"""Energies, metrics, figures and the report."""
