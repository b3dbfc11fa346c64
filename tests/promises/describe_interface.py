"""Print a tiledet's Python signatures and command-line options as JSON. It runs under any release."""

import inspect
import json
from importlib import import_module

import tiledet
from tiledet.cli import COMMANDS
from tiledet.settings import StreamOptions


def describe_parameters(function):
    """Those that may be given by position are listed with their place."""
    return [
        f"{place}:{each.name}" if each.kind == each.POSITIONAL_OR_KEYWORD else each.name
        for place, each in enumerate(inspect.signature(function).parameters.values())
    ]


def describe_python():
    described = {"tiledet": tiledet.__all__, "StreamOptions": describe_parameters(StreamOptions)}
    for name in tiledet.__all__:
        kind = getattr(tiledet, name)
        if issubclass(kind, Exception):
            described[name] = [base.__name__ for base in kind.__mro__]
            continue
        members = {*dir(kind), *getattr(kind, "__dataclass_fields__", ())} - set(dir(tuple))
        described[name] = sorted(member for member in members if member[0] != "_")
        for member in described[name]:
            if inspect.isfunction(function := getattr(kind, member, None)):
                described[f"{name}.{member}()"] = describe_parameters(function)
        if name not in ("Stream", "Feed"):  # which only a Detector makes
            described[f"{name}()"] = describe_parameters(kind)
    return described


def describe_commands(names):
    described = {}
    for name in names:
        module = {"eval": "evaluate"}.get(name, name)
        command = getattr(import_module(f"tiledet.cli.{module}"), module)
        for word, each in getattr(command, "commands", {"": command}).items():
            flags = [flag for option in each.params for flag in (*option.opts, *option.secondary_opts)]
            described[f"tiledet {name} {word}".strip()] = sorted(flag for flag in flags if flag[0] == "-")
    return described


if __name__ == "__main__":
    print(json.dumps(describe_python() | describe_commands(["detect", *COMMANDS])))
