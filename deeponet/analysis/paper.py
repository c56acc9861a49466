"""Our results beside the paper's, as Markdown."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from deeponet.analysis.errors import percent
from deeponet.analysis.studies import LOAD_FACTOR, NOISE_PERCENTS

Cell = tuple[str, str]
"""A problem and a preset."""

PAPER_PRESETS = "mlp-shallow", "kan-shallow", "mlp-deep", "kan-deep"
PRESETS = *PAPER_PRESETS, "mlp", "kan"
ERRORS = {
    "burgers": (23.1, 2.45, 0.89, 0.82),
    "darcy1d": (2.89, 0.39, 1.26, 0.42),
    "darcy2d": (20.7, 23.2, 19.7, 23.3),
    "elastic": (2.93, 1.35, 1.1, 0.84),
}
NOISE = {("darcy1d", "kan-shallow"): (0.99, 4.34, 8.61)}
TENFOLD_LOAD = {"elastic": (2.17, 3.68, 0.88, 3.51)}
"""ERRORS, NOISE and TENFOLD_LOAD are the paper's figures, in %."""

DIFFERENCES = {
    "burgers": "Our own samples and solver. The paper's 25,000 epochs are read as steps; the batches are our choice.",
    "darcy1d": "Tested on {}. The paper's file is nonlineardarcy_test.mat, and test.npz is our own samples.",
    "darcy2d": "Our own samples, mesh and budget. The fields' settings are inferred, so the paper is only a guide.",
    "elastic": "Our own samples, mesh and budget.",
}


def results_page(results: Mapping[Cell, Mapping[str, Any]]) -> str:
    """`results` are the metrics of the cells that were run."""

    def cell(key: Cell, ours: Callable[[Mapping[str, Any]], str], paper: float | None = None) -> str:
        text = "not run"
        if key in results:
            text = ours(results[key])
            if _shortened(results[key]):
                text += " *"
        return text if paper is None else f"{text} ({paper})"

    def by_problem(
        ours: Callable[[Mapping[str, Any]], str], paper: Mapping[str, Sequence[float]], names: Iterable[str]
    ) -> str:
        rows = []
        for problem in names:
            theirs = dict(zip(PAPER_PRESETS, paper.get(problem, ()), strict=False))
            rows.append([problem, *[cell((problem, preset), ours, theirs.get(preset)) for preset in PRESETS]])
        return _table(["", *PRESETS], rows)

    def noise_row(problem: str, level: int) -> list[str]:
        def ours(metrics: Mapping[str, Any]) -> str:
            return percent(metrics.get("noise", {}).get(str(level)))

        index = NOISE_PERCENTS.index(level)
        keys = [(problem, preset) for preset in PRESETS]
        return [
            f"{problem}, {level} %",
            *[cell(key, ours, NOISE[key][index] if key in NOISE else None) for key in keys],
        ]

    def lipschitz(metrics: Mapping[str, Any]) -> str:
        constants = metrics["lipschitz"]
        return f"{constants['model'] / constants['true']:.4f}" if constants["true"] else "n/a"

    def budget(metrics: Mapping[str, Any]) -> str:
        return f"{metrics['steps']:,} of {metrics['settings']['ntraining_steps']:,}, {metrics['minutes']:.1f} min"

    darcy1d_files = {Path(metrics["data"]).name for (problem, _), metrics in results.items() if problem == "darcy1d"}
    differences = DIFFERENCES | {
        "darcy1d": DIFFERENCES["darcy1d"].format(", ".join(sorted(darcy1d_files)) or "nothing yet")
    }
    sections = [
        "# DeepONet results",
        "Mean relative L2 error on the test samples, in %. The paper's figures are in brackets. "
        "A * marks a run that the time limit shortened. `mlp` and `kan` are our own recipe.",
        by_problem(lambda metrics: percent(metrics["relative_l2"]), ERRORS, ERRORS),
        "## Steps and time",
        by_problem(budget, {}, ERRORS),
        "## Input noise",
        "Against the solutions of the noisy inputs. The noise is white, and scaled by each sensor's deviation.",
        _table(["", *PRESETS], [noise_row(problem, level) for problem in ERRORS for level in NOISE_PERCENTS]),
        "## Lipschitz constant",
        "The model's over pairs of test samples, divided by the true one. The paper's are within 1 % on elastic.",
        by_problem(lipschitz, {}, ERRORS),
        f"## {LOAD_FACTOR} times the load",
        by_problem(lambda metrics: percent(metrics.get("tenfold_load")), TENFOLD_LOAD, list(ERRORS)[1:]),
        "## Data",
        "\n".join(f"- {problem}: {text}" for problem, text in differences.items()),
    ]
    return "\n\n".join(sections) + "\n"


def _shortened(metrics: Mapping[str, Any]) -> bool:
    return metrics["steps"] < metrics["settings"]["ntraining_steps"]


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))
