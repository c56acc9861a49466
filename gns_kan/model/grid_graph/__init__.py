"""The grid graph: messages among the occupied nodes of nested grids, and several frames to a step."""
