"""What TensorBoard shows of a run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from gns_kan.train.validation import Result


class Board:
    """Writes events under `folder`, in place of any that an earlier run left beyond `first_step`."""

    def __init__(self, folder: Path, first_step: int, settings: Mapping[str, Any]) -> None:
        self.writer = SummaryWriter(str(folder), purge_step=first_step + 1, flush_secs=10)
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

    def validation(self, step: int, results: Sequence[Result]) -> None:
        names = "rollout_mse", "one_step_mse", "wall_limit_hits"
        self.scalars(step, "valid", {name: np.mean([getattr(each, name) for each in results]) for name in names})
        for index, result in enumerate(results):
            if result.picture is not None:
                self.writer.add_image(f"valid/rollout_{index}", result.picture, step)
