"""Stepping a simulator through time."""

from gns_kan.runtime.lazy import lazy_attributes

__all__ = ["rollout", "rollout_frames"]
__getattr__ = lazy_attributes(__name__, dict.fromkeys(__all__, "gns_kan.rollout.loop"))
