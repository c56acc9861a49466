"""Scenes from text, as a user would write them."""

import tempfile
from functools import cache
from pathlib import Path

import gns_kan
from gns_kan.rollout import load_scene
from gns_kan.scene.scene import Scene

EXAMPLES = Path(__file__).parents[2] / "examples"
model = cache(gns_kan.load)


def scene_of(kind: str, text: str) -> Scene:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "scene.yaml")
        path.write_text(text)
        return load_scene(path, model(kind))
