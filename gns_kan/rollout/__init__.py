"""Stepping a simulator through time."""

from gns_kan.runtime.lazy import lazy_attributes

_MODULES = {
    "load_scene": "scene_rollout",
    "rollout": "loop",
    "rollout_frames": "loop",
    "rollout_scene": "scene_rollout",
}
__all__ = ["load_scene", "rollout", "rollout_frames", "rollout_scene"]
__getattr__ = lazy_attributes(__name__, {name: f"{__name__}.{module}" for name, module in _MODULES.items()})
