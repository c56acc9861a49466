"""What TensorBoard shows of a run."""

import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams


class Board:
    """Writes events under `folder`, in place of any that an earlier run left beyond `first_step`."""

    def __init__(self, folder: Path, first_step: int, settings: Mapping[str, Any]) -> None:
        self.writer = _new_writer(folder, first_step)
        # `add_hparams` would put them in a run of their own, apart from the curves.
        shown = {name: value if isinstance(value, int | float) else str(value) for name, value in settings.items()}
        for summary in hparams(shown, {"valid/rollout_mse": 0, "train/loss": 0}):
            self.writer._get_file_writer().add_summary(summary)

    def flush(self) -> None:
        self.writer.flush()

    def close(self) -> None:
        self.writer.close()

    def scalars(self, step: int, group: str, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.writer.add_scalar(f"{group}/{name}", value, step)

    def image(self, step: int, tag: str, pixels: np.ndarray) -> None:
        """`pixels` is [3, height, width]."""
        self.writer.add_image(tag, pixels, step)


def _new_writer(folder: Path, first_step: int) -> SummaryWriter:
    """TensorBoard reads event files in the order of their names, which have the second and then a count.

    Within one second, as with two fits in a row, the count 10 would come before 9. Then this waits for the next.
    """
    earlier = set(folder.glob("events.out.tfevents.*"))
    open_writer = partial(SummaryWriter, str(folder), purge_step=first_step + 1, flush_secs=10)
    writer = open_writer()
    if max(folder.glob("events.out.tfevents.*")) not in earlier:
        return writer
    writer.close()
    for file in set(folder.glob("events.out.tfevents.*")) - earlier:
        file.unlink()
    time.sleep(1)
    return open_writer()
