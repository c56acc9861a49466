"""How far, how fast and how hard: what an engineer reads off a scene's frames, from a model or from the solver."""

from typing import TYPE_CHECKING

from gns_kan.runtime.lazy import lazy_attributes

__all__ = ["predict", "solve"]

if TYPE_CHECKING:
    from gns_kan.answers.running import predict, solve
else:
    __getattr__, __dir__ = lazy_attributes(__name__, dict.fromkeys(__all__, "gns_kan.answers.running"))
