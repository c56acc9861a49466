"""Training: presets, losses, the choice of widths, and the loop."""
