"""Whole KANs and MLPs in float32 on a CPU, in Numba, a tile of rows at a time so that its values stay in the cache."""
