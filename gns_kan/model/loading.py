"""Opening a model file of either kind."""

import logging
from pathlib import Path

from gns_kan.data.dataset import Dataset
from gns_kan.model import checkpoint, geoelements
from gns_kan.model.folder import PACKAGED, better_step, find
from gns_kan.model.settings import Activation, EdgeUpdate, ModelSource
from gns_kan.model.simulator import Simulator
from gns_kan.runtime.errors import InputError

log = logging.getLogger(__name__)


def load(
    path: Path | str,
    data_path: Path | str | Dataset | None = None,
    *,
    edge_update: EdgeUpdate | None = None,
    noise_std: float | None = None,
    activation: Activation | None = None,
) -> Simulator:
    """Load a simulator to the CPU. No code from the file is run.

    Our checkpoints need nothing else, and "soil-2d", "soil-3d", "water-2d" and "pretrained" are in the package.
    A bare geoelements/gns state dict takes its statistics from `data_path`,
    and the other arguments say what it leaves out: see `ModelSource`.
    """
    path = PACKAGED[path] if isinstance(path, str) and path in PACKAGED else Path(path).expanduser()
    if path.is_dir():
        raise InputError(f"{path}: is a folder; name one of its files, such as model-<step>.pt")
    content = checkpoint.read(path)
    if not geoelements.is_state_dict(content):
        return checkpoint.restore(content, path).eval()
    if data_path is None:
        raise InputError(f"{path} is a bare geoelements/gns state dict, which holds no statistics; give --data_path")
    dataset = data_path if isinstance(data_path, Dataset) else Dataset(data_path)
    return geoelements.convert(content, path, dataset, edge_update, noise_std, activation).eval()


def load_source(source: ModelSource, dataset: Dataset | None = None) -> tuple[Simulator, Path]:
    """The simulator that a command's flags name, and its file."""
    path = find(Path(source.model_path), source.model_file or "latest")
    data = dataset or source.data_path
    simulator = load(
        path, data, edge_update=source.edge_update, noise_std=source.noise_std, activation=source.activation
    )
    log.info("Model: %s", path)
    if source.model_file is None and (advice := better_step(path.parent, int(path.stem.removeprefix("model-")))):
        log.warning("Warning: %s", advice)
    return simulator, path
