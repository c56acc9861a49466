"""`gns-kan rollout`."""

from typing import Any

from gns_kan.model.settings import ModelSource
from gns_kan.rollout.settings import NewScene, Output
from gns_kan.runtime.imports import lasting_imports
from gns_kan.runtime.settings import Hardware, Launch, build

GROUPS = ModelSource, NewScene, Output, Hardware, Launch


def run(given: dict[str, Any]) -> None:
    new_scene = build(NewScene, given)

    with lasting_imports():
        from gns_kan.workflows.rollouts import write_rollouts

    write_rollouts(build(ModelSource, given), build(Output, given), build(Hardware, given), new_scene)
