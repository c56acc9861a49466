"""What the HTML pages share: templates, names of metrics, and figures that need no other file."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from gns_kan.runtime.files import write_text

LABELS = {
    "rollout_mse": "Rollout MSE",
    "noisy_rollout_mse": "With input noise",
    "one_step_mse": "One-step MSE",
    "kinetic_energy_error": "Kinetic energy error",
    "potential_energy_error": "Potential energy error",
    "dissipated_energy_error": "Dissipated energy error",
    "momentum_error": "Momentum error",
    "runout_error": "Runout error",
    "height_error": "Height error",
    "wall_escapes": "Wall escapes",
    "wall_limit_hits": "Wall limit acted",
}
OPTIONAL_LABELS = {
    "mass_error": "Error of the mass present",
    "overlapping_pairs": "Overlapping pairs",
    "true_overlapping_pairs": "Overlapping pairs in the truth",
    "overlapping_share": "Their share of the contacts",
    "true_overlapping_share": "Their share in the truth",
}
"""Of the metrics that only some data has: that whose particles come and go, and that with radii."""


def png(figure: Figure) -> str:
    """As a data URL."""
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"


def figure_text(value: float | None) -> str:
    """Three digits."""
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2e}" if 0 < abs(value) < 0.01 else f"{value:.3g}"


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
    environment.filters["figure"] = figure_text
    write_text(path, environment.get_template(template).render({"LABELS": LABELS} | values))
