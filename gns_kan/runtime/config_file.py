"""Reading a `--config` file.

jsonargparse's own reader has no limit on size, takes the last of two equal keys, refuses `data_path: 2024` as a
number, and overrides the flags that come before `--config`.
"""

from pathlib import Path

import yaml

from gns_kan.runtime.errors import InputError
from gns_kan.runtime.yaml_limits import read_bounded


def read_config(path: Path) -> dict[str, str | list[str]]:
    """The settings by name. Values stay text, so that each means what it would after its flag.

    A setting with an empty value is left out. Raises `yaml.YAMLError` if the file is not YAML.
    """
    root = yaml.compose(read_bounded(path), yaml.BaseLoader)
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise InputError("expected lines such as `batch_size: 2`")
    settings: dict[str, str | list[str]] = {}
    for key, node in root.value:
        name = str(key.value).replace("-", "_")
        place = f"line {key.start_mark.line + 1}"
        if name in settings or name == "config":
            raise InputError(f"{place}: {name} is given twice")
        if isinstance(node, yaml.ScalarNode):
            settings[name] = node.value
        elif isinstance(node, yaml.SequenceNode) and all(isinstance(item, yaml.ScalarNode) for item in node.value):
            settings[name] = [item.value for item in node.value]
        else:
            raise InputError(f"{place}: {name} holds further settings; write each at the top level")
    return {name: value for name, value in settings.items() if value not in ("", "~", "null")}
