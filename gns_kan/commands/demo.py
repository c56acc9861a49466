"""`gns-kan demo`."""

from typing import Any

from gns_kan.runtime.settings import Hardware, build
from gns_kan.workflows.settings import Demo

GROUPS = Demo, Hardware


def run(given: dict[str, Any]) -> None:
    demo = build(Demo, given)

    from gns_kan.workflows.demo import run_demo

    run_demo(demo, build(Hardware, given))
