"""Walls, obstacles and terrain as one kind of thing: a solid, known by its signed distance on a grid."""
