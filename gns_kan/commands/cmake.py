"""`gns-kan cmake`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

GROUPS = ()


def run(given: dict[str, Any]) -> None:
    torch: Any = find_spec("torch")  # found without the seconds that importing it takes
    print(Path(__file__).parents[1] / "export" / "cpp", Path(torch.origin).parent / "share" / "cmake", sep=";")
