"""How a scene differs from those on which a model was trained and tested, and what else limits its answers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gns_kan.answers.observer import Answers
from gns_kan.boundary.solid import Solid, wall_name
from gns_kan.model.track_record import TrackRecord
from gns_kan.rollout.monitor import RolloutMonitor
from gns_kan.scene.scene import Scene
from gns_kan.scene.sizing import thickness_of

MARGIN = 1.05
NOTABLE_FORCE = 0.005
"""Of the largest force on any solid."""


class Proportions(NamedTuple):
    """Of a scene, in the terms of a `TrackRecord`."""

    thickness: float
    fall: float
    frictions: list[float]
    solid_speed: float


def proportions(scene: Scene, solids: Sequence[Solid]) -> Proportions:
    up = scene.metadata.down[0]
    sites = np.concatenate([scene.sites[part.name] for part in scene.parts if part.role in ("body", "inlet")])
    return Proportions(
        thickness=thickness_of(sites, up, scene.spacing) / scene.spacing,
        fall=float(sites[:, up].max() - scene.metadata.bounds[up][0]) / scene.spacing,
        frictions=[solid.friction for solid in solids],
        solid_speed=max(float(np.linalg.norm(solid.velocity)) for solid in solids) / scene.spacing,
    )


def warnings_of(scene: Scene, monitor: RolloutMonitor, answers: Answers) -> list[str]:
    """All of them, after a rollout. Each follows the words "the rollout"."""
    unfamiliar = _unfamiliar(scene, monitor.start.solids, monitor.calibration.track_record)
    return [*unfamiliar, *monitor.notes().warnings, *_edges_reached(scene, answers)]


def _unfamiliar(scene: Scene, solids: Sequence[Solid], record: TrackRecord | None) -> Iterator[str]:
    if record is None:
        return
    found = proportions(scene, solids)
    subject = "is unlike the training"
    if not scene.closed:
        yield f"{subject}, which had no inlets or outlets"
    elif not record.thickness[0] / MARGIN <= found.thickness <= record.thickness[1] * MARGIN:
        advice = "more" if found.thickness < record.thickness[0] else "fewer"
        yield (
            f"{subject}: the material is {found.thickness:.0f} particles thick, and not "
            f"{record.thickness[0]:.0f} to {record.thickness[1]:.0f}; take {advice} `particles`"
        )
    if found.fall > record.fall[1] * MARGIN:
        yield (
            f"{subject}: the material starts {found.fall:.0f} particles above the floor, and not at most "
            f"{record.fall[1]:.0f}; take fewer `particles`"
        )
    if max(found.frictions) > record.friction[1] * MARGIN:
        yield f"{subject}: a solid's friction is {max(found.frictions):.3g}, and not at most {record.friction[1]:.3g}"
    if found.solid_speed > record.solid_speed * MARGIN:
        speeds = (speed * scene.spacing / scene.dt for speed in (found.solid_speed, record.solid_speed))
        yield "{}: an obstacle moves at {:.3g} m/s, and not at most {:.3g}".format(subject, *speeds)


def _edges_reached(scene: Scene, answers: Answers) -> Iterator[str]:
    """Warnings of the walls that the scene did not ask for, and that stop the flow."""
    peaks = {name: load.summary()["peak_force"] for name, load in answers.loads.items()}
    for axis in set(scene.chosen_axes) - {scene.metadata.down[0]}:
        for side in range(2):
            name = wall_name(axis, side)
            if (
                peaks.get(name, 0) > NOTABLE_FORCE * max(peaks.values(), default=0)
                and not answers.loads[name].thrust[0]
            ):
                place = f"{'xyz'[axis]} = {scene.metadata.bounds[axis][side]:.8g}"
                yield f"is held back by the scene's edge at {place}; extend the terrain or the `bounds`"
