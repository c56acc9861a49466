"""`gns_kan.evaluate`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from torch import nn

from gns_kan.data.dataset import Dataset
from gns_kan.evaluation import metrics
from gns_kan.evaluation.settings import Report
from gns_kan.model.saving import unwrapped
from gns_kan.runtime.keywords import checked_flags, flag_types
from gns_kan.runtime.progress import printing_log
from gns_kan.runtime.settings import build


def evaluate(
    simulator: nn.Module,
    data: Dataset | Path | str,
    split: Literal["train", "valid", "test"] = "test",
    *,
    gravity: Sequence[float] | None = None,
    one_step_frames: int | None = None,
    input_noise: float = 0.0,
) -> metrics.Evaluation:
    """Roll out each trajectory of the split, on the simulator's device. `.summary()` gives the mean errors.

    The keywords are the flags of `gns-kan evaluate`. No other rank is waited for, so any or all may call this.
    """
    flags = {"split": split, "gravity": gravity, "one_step_frames": one_step_frames, "input_noise": input_noise}
    report = build(Report, checked_flags("evaluate", flag_types([Report]), flags))
    simulator = unwrapped(simulator, "evaluate")
    dataset = data if isinstance(data, Dataset) else Dataset(Path(data).expanduser())
    with printing_log("gns_kan"), evaluation_mode(simulator):
        return metrics.evaluate(
            simulator, dataset, report.split, report.gravity, report.one_step_frames, report.input_noise
        )


@contextmanager
def evaluation_mode(module: nn.Module) -> Iterator[None]:
    """`module.eval()` for the block, which matters to an updater with dropout or batch normalisation."""
    was_training = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, training in was_training.items():
            part.training = training
