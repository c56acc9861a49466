"""Graph network particle simulators with Kolmogorov-Arnold or MLP updaters.

data = gns_kan.Dataset("sand")
simulator = gns_kan.Trainer(data, "models", preset="small").fit()
print(gns_kan.evaluate(simulator, data).summary())
gns_kan.save(simulator, "sand.pt")
"""

from typing import TYPE_CHECKING

from gns_kan.runtime.caches import use_writable_caches
from gns_kan.runtime.lazy import lazy_attributes

use_writable_caches()

__all__ = [
    "Callback",
    "Dataset",
    "Simulator",
    "Table",
    "Trainer",
    "convert",
    "evaluate",
    "load",
    "new_simulator",
    "nn",
    "radius_graph",
    "register_reader",
    "register_updater",
    "save",
]

if TYPE_CHECKING:
    from gns_kan import nn
    from gns_kan.data.conversion.interface import convert
    from gns_kan.data.conversion.readers import register_reader
    from gns_kan.data.conversion.tables.table import Table
    from gns_kan.data.dataset import Dataset
    from gns_kan.evaluation.interface import evaluate
    from gns_kan.graph.radius import radius_graph
    from gns_kan.model.loading import load
    from gns_kan.model.saving import save
    from gns_kan.model.simulator import Simulator
    from gns_kan.model.updaters import register_updater
    from gns_kan.train.callbacks import Callback
    from gns_kan.train.trainer import Trainer
    from gns_kan.train.untrained import new_simulator
else:
    __getattr__, __dir__ = lazy_attributes(
        __name__,
        {
            "Callback": "gns_kan.train.callbacks",
            "Dataset": "gns_kan.data.dataset",
            "Simulator": "gns_kan.model.simulator",
            "Table": "gns_kan.data.conversion.tables.table",
            "Trainer": "gns_kan.train.trainer",
            "convert": "gns_kan.data.conversion.interface",
            "evaluate": "gns_kan.evaluation.interface",
            "load": "gns_kan.model.loading",
            "new_simulator": "gns_kan.train.untrained",
            "nn": "gns_kan.nn",
            "radius_graph": "gns_kan.graph.radius",
            "register_reader": "gns_kan.data.conversion.readers",
            "register_updater": "gns_kan.model.updaters",
            "save": "gns_kan.model.saving",
        },
    )
