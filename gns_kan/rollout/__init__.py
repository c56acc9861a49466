"""Stepping a simulator through time."""

from typing import TYPE_CHECKING

from gns_kan.runtime.lazy import lazy_attributes

__all__ = ["load_scene", "rollout", "rollout_fields", "rollout_frames", "rollout_scene", "rollout_scene_fields"]

if TYPE_CHECKING:
    from gns_kan.rollout.array_rollout import rollout, rollout_fields, rollout_frames
    from gns_kan.rollout.scene_rollout import load_scene, rollout_scene, rollout_scene_fields
else:
    __getattr__, __dir__ = lazy_attributes(
        __name__,
        {
            "load_scene": "gns_kan.rollout.scene_rollout",
            "rollout": "gns_kan.rollout.array_rollout",
            "rollout_fields": "gns_kan.rollout.array_rollout",
            "rollout_frames": "gns_kan.rollout.array_rollout",
            "rollout_scene": "gns_kan.rollout.scene_rollout",
            "rollout_scene_fields": "gns_kan.rollout.scene_rollout",
        },
    )
