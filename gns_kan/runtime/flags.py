"""Flags, `--config` files and `--help`, from settings dataclasses."""

import inspect
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

import jsonargparse
import yaml

from gns_kan.runtime.errors import InputError
from gns_kan.runtime.yaml_limits import read_bounded, refuse_oversized


class _Parser(jsonargparse.ArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise InputError(f"{' '.join(message.split())} (see {self.prog} --help)")


class _Help(jsonargparse.DefaultHelpFormatter):
    def add_usage(self, usage: Any, actions: Any, *rest: Any, **options: Any) -> None:
        super().add_usage(usage, [action for action in actions if not action.option_strings], *rest, **options)

    def _get_help_string(self, action: Any) -> str:
        shown = action.default not in (None, "==SUPPRESS==")
        return f"{action.help or ''} [%(default)s]" if shown else action.help or ""


def parse_flags(program: str, description: str | None, groups: Sequence[type], argv: Sequence[str]) -> dict[str, Any]:
    """The values that were given, by flag or else in a `--config` file.

    A name in two groups is one flag. A field without a default is positional.
    """
    jsonargparse.set_parsing_settings(docstring_parse_attribute_docstrings=True)
    parser = _Parser(prog=program, description=description, allow_abbrev=False, formatter_class=_Help)
    parser.add_argument("--config", help="A YAML file of these settings. Flags override it.")
    types: dict[str, Any] = {}
    positional = []
    for group in groups:
        for field in fields(group):
            if field.default is MISSING and field.default_factory is MISSING:
                about = re.search(rf'{field.name}: .*\n *"""(.*)"""', inspect.getsource(group))
                choices: Any = {"choices": get_args(field.type)} if get_origin(field.type) is Literal else {}
                count = "*" if get_origin(field.type) is list else "?"
                parser.add_argument(field.name, nargs=count, help=about and about[1], **choices)
                positional.append(field.name)
        parser.add_class_arguments(group, skip={*types, *positional})
        types = {field.name: field.type for field in fields(group)} | types

    def parse(words: Sequence[str]) -> dict[str, Any]:
        prepared = _as_parser_wants(words, types)
        _refuse_oversized_values(prepared)
        values = parser.parse_args(prepared, defaults=False).as_dict()
        return {name: value for name, value in values.items() if value not in (None, [])}

    given = parse(argv)
    if config := given.pop("config", None):
        try:
            given = parse(_config_as_flags(Path(config).expanduser())) | given
        except (InputError, yaml.YAMLError) as error:
            raise InputError(f"{config}: {' '.join(str(error).split())}") from None
    for name in set(positional) - set(given):
        named = get_args(types[name]) if get_origin(types[name]) is Literal else ()
        parser.error(f"name the {name}{': ' * bool(named)}{', '.join(named)}")
    return given


def _as_parser_wants(words: Sequence[str], types: dict[str, Any]) -> list[str]:
    """Underscores in names, a bare flag as true, `2e6` as a whole number, `~` as the home folder, `a b` as a list."""
    result: list[str] = []
    items: list[str] = []
    name = ""
    for word, following in zip(words, [*words[1:], "--"], strict=False):
        flag, value = "", word
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            name, items = name.replace("-", "_"), []
            flag = f"--{name}{equals}"
            if (
                types.get(name) is bool
                and not equals
                and following.lower() not in ("true", "false", "yes", "no", "0", "1")
            ):
                flag, value = f"--{name}=", "true"
        if types.get(name) is bool:
            value = {"0": "false", "1": "true"}.get(value, value)
        if types.get(name) in (int, int | None) and re.fullmatch(r"\d+(\.\d*)?[eE]\+?\d\d?", value):
            value = f"{float(value):f}".removesuffix(".000000")
        if value and "list[" in str(types.get(name)) and (items or not value.startswith("[")):
            is_text = "list[str]" in str(types[name])
            if items or not flag:
                result.pop()
            items.append(json.dumps(value) if is_text else value.strip(","))
            flag, value = f"--{name}=", f"[{','.join(items)}]"
        result.append(flag + (os.path.expanduser(value) if name.endswith(("_path", "_file", "_from")) else value))  # noqa: PTH111
        name = name if items or not value else ""
    return result


def _refuse_oversized_values(words: Sequence[str]) -> None:
    """The parser reads each value as YAML."""
    flag = "an argument"
    for word in words:
        value = word
        if word.startswith("--"):
            flag, _, value = word.partition("=")
        try:
            with suppress(yaml.YAMLError):  # it is plain text, then
                refuse_oversized(value)
        except InputError as error:
            raise InputError(f"the value of {flag}, {error}") from None


def _config_as_flags(path: Path) -> list[str]:
    """Values stay text, so that each means what it would after its flag. An empty one is left out."""
    root = yaml.compose(read_bounded(path), yaml.BaseLoader)
    if root is not None and not isinstance(root, yaml.MappingNode):
        raise InputError("expected lines such as `batch_size: 2`")
    flags: dict[str, str] = {}
    for key, node in root.value if root else []:
        name, place = str(key.value).replace("-", "_"), f"line {key.start_mark.line + 1}"
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if name in flags or name == "config":
            raise InputError(f"{place}: {name} is given twice")
        if not all(isinstance(item, yaml.ScalarNode) for item in items):
            raise InputError(f"{place}: {name} holds further settings; write each at the top level")
        flags[name] = f"[{','.join(item.value for item in items)}]" if items is node.value else node.value
    return [f"--{name}={value}" for name, value in flags.items() if value not in ("", "~", "null")]
