"""A scene's answers in words: one HTML page, and a few lines for the terminal."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gns_kan.answers.familiarity import NOTABLE_FORCE
from gns_kan.answers.tables import MODEL, SOLVER, Sources, units_of_summary
from gns_kan.boundary.solid import wall_name
from gns_kan.data.trajectory import Trajectory
from gns_kan.pictures.pages import png, write_page
from gns_kan.pictures.scene_figures import histories, plan_view, side_view
from gns_kan.scene.scene import Scene

LOAD_COLUMNS = {
    "peak_thrust": "Peak thrust",
    "height_of_action": "Its height of action",
    "final_thrust": "Final thrust",
    "impulse": "Impulse",
    "peak_force": "Peak force",
    "final_force": "Final force",
}
GAUGE_COLUMNS = {
    "arrival_time": "Arrival",
    "peak_depth": "Peak depth",
    "final_depth": "Final depth",
    "peak_velocity": "Peak velocity",
    "peak_discharge": "Peak discharge",
}


def with_unit(value: float, unit: str) -> str:
    """Three digits; newtons get a prefix."""
    if not math.isfinite(value):
        return "none"
    power = min(3, max(0, math.floor(math.log10(abs(value) or 1) / 3))) if unit.startswith("N") else 0
    value /= 1000**power
    digits = f"{value:,.0f}" if abs(value) >= 999.5 else f"{value + 0.0:.3g}"
    return f"{digits} {['', 'k', 'M', 'G'][power]}{unit.replace('m2', 'm²').replace('m3', 'm³')}".strip()


@dataclass(frozen=True)
class SceneReport:
    scene: Scene
    start: Trajectory
    sources: Sources
    interval: tuple[float, float] | None
    """Of the model's travel."""
    warnings: Sequence[str]
    ending: str
    """How the rollout ended, such as "at rest"."""

    @property
    def units(self) -> dict[str, str]:
        return units_of_summary(list(self.sources.values())[-1], self.scene.metadata, self.scene.gauges)

    def values(self, name: str) -> list[str]:
        """One of the summary's, from the model and then from any solver."""
        unit = self.units[name]
        return [with_unit(answers.summary().get(name, math.nan), unit) for answers in self.sources.values()]

    def loaded_solids(self) -> list[str]:
        """The obstacles and terrain, and the walls that the material presses on."""
        loads = list(self.sources.values())[-1].loads
        peaks = {name: load.summary()["peak_force"] for name, load in loads.items()}
        parts = {part.name for part in self.scene.parts}
        return [name for name, peak in peaks.items() if name in parts or peak > NOTABLE_FORCE * max(peaks.values())]

    def obstacles(self) -> list[str]:
        return [part.name for part in self.scene.parts if part.role == "obstacle" and part.name in self.loaded_solids()]

    def headline(self) -> str:
        answers = self.sources[MODEL]
        length = self.units["travel"]
        ending = f"after {with_unit(answers.time[-1], 's' if length else '')}, {self.ending}"
        if not self.scene.closed:
            return f"The rollout ends {ending}."
        text = f"The front travels {with_unit(answers.front.travel, length)}"
        if self.interval:
            lowest, highest = self.interval
            text += f" (90 % interval: {with_unit(lowest, '')} to {with_unit(highest, length)})"
        if self.scene.metadata.dim == 2:
            place = answers.front.last * answers.front.direction[0]
            digits = max(0, -math.floor(math.log10(self.scene.spacing)))
            text += f", to x = {place:.{digits}f} {length}".rstrip()
        text += f". The rollout ends {ending}."
        return f"{text} The solver's front travels {self.values('travel')[1]}." if SOLVER in self.sources else text

    def lines(self) -> Iterator[str]:
        """For the terminal."""

        def told(name: str, columns: dict[str, str], quantities: Sequence[str]) -> str:
            values = (" (solver: ".join(self.values(f"{name}.{quantity}")) for quantity in quantities)
            closing = ")" * (len(self.sources) - 1)
            pairs = zip(quantities, values, strict=True)
            return f"{name}: " + ", ".join(f"{columns[quantity].lower()} {text}{closing}" for quantity, text in pairs)

        yield self.headline()
        for name in self.obstacles():
            yield told(name, LOAD_COLUMNS, ["peak_thrust", "height_of_action", "final_thrust"])
        for name in self.scene.gauges:
            yield told(name, GAUGE_COLUMNS, ["arrival_time", "peak_depth", "peak_velocity"])

    def write(self, path: Path) -> None:
        scene = self.scene
        if scene.metadata.dim == 2:
            picture = side_view(scene, self.start, self.sources, self.interval)
        else:
            picture = plan_view(scene, self.start, self.sources)
        floor = wall_name(scene.metadata.down[0], 0)
        beds = {floor, *(part.name for part in scene.parts if part.role == "terrain")}
        upright = self.obstacles() or [name for name in self.loaded_solids() if name not in beds]
        loads = {
            name: [
                ["n/a"] if name in beds and "height" in key else self.values(f"{name}.{key}") for key in LOAD_COLUMNS
            ]
            for name in self.loaded_solids()
        }
        write_page(
            path,
            "scene.html",
            report=self,
            particles=int(self.start.moving.sum()),
            spacing=with_unit(scene.spacing, self.units["travel"]),
            frame_time=with_unit(scene.dt, "s" if scene.metadata.scalable else ""),
            picture=png(picture),
            histories=png(histories(scene, self.sources, upright)),
            loads=loads,
            gauges={name: [self.values(f"{name}.{key}") for key in GAUGE_COLUMNS] for name in scene.gauges},
            LOAD_COLUMNS=LOAD_COLUMNS,
            GAUGE_COLUMNS=GAUGE_COLUMNS,
        )
