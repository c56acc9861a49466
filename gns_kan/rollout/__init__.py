"""Stepping a simulator through time."""

from typing import TYPE_CHECKING

from gns_kan.runtime.lazy import lazy_attributes

if TYPE_CHECKING:
    from gns_kan.rollout.array_rollout import rollout, rollout_fields, rollout_frames
    from gns_kan.rollout.scene_rollout import load_scene, rollout_scene, rollout_scene_fields

_MODULES = {
    "load_scene": "scene_rollout",
    "rollout": "array_rollout",
    "rollout_fields": "array_rollout",
    "rollout_frames": "array_rollout",
    "rollout_scene": "scene_rollout",
    "rollout_scene_fields": "scene_rollout",
}
__all__ = ["load_scene", "rollout", "rollout_fields", "rollout_frames", "rollout_scene", "rollout_scene_fields"]
__getattr__ = lazy_attributes(__name__, {name: f"{__name__}.{module}" for name, module in _MODULES.items()})
