"""The scoreboard as a picture."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from scores import Score, best_front

from gns_kan.runtime.files import atomic_path


def draw(path: Path, title: str, models: Sequence[Score], solvers: Sequence[Score]) -> None:
    """`solvers` begins with the solver as it is."""
    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    axes = figure.subplots()

    def plot(scores: Sequence[Score], style: str, label: str, **options: object) -> None:
        milliseconds = [1e3 * score.seconds for score in scores]
        axes.loglog(milliseconds, [score.error for score in scores], style, label=label, **options)

    plot(solvers[:1], "s", "Our solver, as it is", color="black", zorder=3)
    plot(solvers[1:], ".", "Our solver, coarser or softer", color="0.7")
    plot(best_front(solvers), ".-", "The best of those", color="0.3")
    for model in models:
        plot([model], "o", model.name, markersize=8)
    axes.set(title=title, xlabel="CPU time for a scene, ms", ylabel="Rollout MSE, m²")
    axes.grid(alpha=0.3)
    axes.legend()
    with atomic_path(path) as partial:
        figure.savefig(partial, format=path.suffix[1:] or "png", dpi=150)
