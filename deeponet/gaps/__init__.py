"""Completing samples that have gaps, or their own points, from what all samples have in common."""
