"""The flags that are made from the fields of `rhgnn.training.Settings`."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from rhgnn.training import _values
from rhgnn.training._settings import FIELDS, MODELS, OWN_DEFAULTS, takers


def _typed(check: Callable[[str], Any]) -> Callable[[str], Any]:
    """argparse shows the message of only this one kind of error."""

    def convert(text: str) -> Any:
        try:
            return check(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


COUNT = _typed(_values.COUNT)


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def add_settings(parser: argparse.ArgumentParser, names: Iterable[str] = FIELDS) -> None:
    """Each is None unless it is given, so that a checkpoint or the task may decide."""
    for name in names:
        default, about = FIELDS[name].default, FIELDS[name].metadata
        text, check = about["text"], about["check"]
        if about["argument"] and len(takers(name)) < len(MODELS):
            text += f", in {', '.join(takers(name))}"
        defaults = [] if default is None else [str(default)]
        defaults += [f"{own[name]} for {key}" for key, own in OWN_DEFAULTS.items() if name in own]
        parsing: dict[str, Any]
        if check is _values.switch:
            parsing = {
                "action": "store_true" if default is False else argparse.BooleanOptionalAction
            }
        else:
            parsing = (
                {"type": _typed(check)}
                if callable(check)
                else {"type": str.lower, "choices": check}
            )
            text += f" (default: {', '.join(defaults)})" if defaults else ""
        if name == "resume":
            parsing |= {"nargs": "?", "const": True}
        parser.add_argument(flag_of(name), help=text, default=None, **parsing)


def settings_in(options: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(options).items() if name in FIELDS}


def inputs_of(options: argparse.Namespace) -> list[Path | None]:
    names = "file", "features", "labels", "candidates", "checkpoint", "machine"
    return [getattr(options, name, None) for name in names]
