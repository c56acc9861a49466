"""Deep operator networks with Kolmogorov-Arnold or MLP branches and trunks."""

from typing import TYPE_CHECKING

from gns_kan.runtime.lazy import lazy_attributes

__all__ = ["load"]

if TYPE_CHECKING:
    from deeponet.model.checkpoint import load
else:
    __getattr__, __dir__ = lazy_attributes(__name__, {"load": "deeponet.model.checkpoint"})
