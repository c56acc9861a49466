"""Deep operator networks with Kolmogorov-Arnold or MLP branches and trunks."""

from gns_kan.runtime.lazy import lazy_attributes

__all__ = ["load"]
__getattr__ = lazy_attributes(__name__, {"load": "deeponet.model.checkpoint"})
