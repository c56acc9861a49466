"""Stepping a simulator through time."""

from typing import TYPE_CHECKING

from gns_kan.runtime.lazy import lazy_attributes

__all__ = ["load_scene", "rollout", "rollout_frames", "rollout_scene"]

if TYPE_CHECKING:
    from gns_kan.rollout.loop import rollout, rollout_frames
    from gns_kan.rollout.scene_rollout import load_scene, rollout_scene
else:
    __getattr__, __dir__ = lazy_attributes(
        __name__,
        {
            "load_scene": "gns_kan.rollout.scene_rollout",
            "rollout": "gns_kan.rollout.loop",
            "rollout_frames": "gns_kan.rollout.loop",
            "rollout_scene": "gns_kan.rollout.scene_rollout",
        },
    )
