"""The graph network simulator on a radius graph, with an optional coarse level."""
