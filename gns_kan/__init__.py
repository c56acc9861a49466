"""Graph network particle simulators with Kolmogorov-Arnold or MLP updaters."""

from gns_kan.runtime.caches import use_writable_caches
from gns_kan.runtime.lazy import lazy_attributes

use_writable_caches()

__all__ = ["load", "nn", "radius_graph"]
__getattr__ = lazy_attributes(
    __name__, {"load": "gns_kan.model.loading", "nn": "gns_kan.nn", "radius_graph": "gns_kan.graph"}
)
