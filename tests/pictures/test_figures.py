import numpy as np

from gns_kan.evaluation.diagnostics import Diagnostics
from gns_kan.pictures.figures import ReusedPanels, curves
from gns_kan.pictures.pages import png


def drawn(panels, frames, size):
    time = np.arange(frames, dtype=float)
    truth = Diagnostics(time, size * time**2, size * np.column_stack([time, -time]))
    model = Diagnostics(time, 2 * truth.kinetic, truth.momentum + size)
    return png(curves(truth, {f"model {frames}": (model, size * time[6:])}, panels))


def test_reused_panels_keep_nothing_of_the_picture_before():
    panels = ReusedPanels()
    for frames, size in (200, 1e6), (20, 1e-4), (30, 0.0), (12, np.nan):
        assert drawn(panels, frames, size) == drawn(ReusedPanels(), frames, size)
