"""Flags, `--config` files and `--help`, from settings dataclasses."""

from collections.abc import Sequence
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any, NoReturn, get_args

import jsonargparse

from gns_kan.runtime.errors import InputError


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

    A name in two groups is one flag. A field without a default is a positional choice.
    """
    jsonargparse.set_parsing_settings(docstring_parse_attribute_docstrings=True)
    parser = _Parser(prog=program, description=description, allow_abbrev=False, formatter_class=_Help)
    parser.add_argument("--config", help="A YAML file of these settings. Flags override it.")
    names: set[str] = set()
    for group in groups:
        for field in fields(group):
            if field.default is MISSING:
                parser.add_argument(field.name, choices=get_args(field.type), nargs="?")
                names.add(field.name)
        parser.add_class_arguments(group, skip=set(names))
        names |= {field.name for field in fields(group)}
    given = parser.parse_args([_underscored(word) for word in argv], defaults=False).as_dict()
    if config := given.get("config"):
        try:
            given = parser.parse_string(Path(config).read_text("utf-8-sig"), defaults=False).as_dict() | given
        except (InputError, UnicodeError) as error:
            raise InputError(f"{config}: {error}") from None
    for field in (field for group in groups for field in fields(group)):
        if field.default is MISSING and given.get(field.name) is None:
            parser.error(f"name the {field.name}: {', '.join(get_args(field.type))}")
    return {name: value for name, value in given.items() if name in names}


def _underscored(word: str) -> str:
    name, equals, value = word.partition("=")
    return f"--{name[2:].replace('-', '_')}{equals}{value}" if word.startswith("--") else word
