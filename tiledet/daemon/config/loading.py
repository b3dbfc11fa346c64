"""Reading a configuration file. Every mistake is told with its file, its key and the remedy."""

import difflib
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from tiledet.daemon.config.tables import Config, Table
from tiledet.daemon.config.variables import Variables
from tiledet.errors import DownloadError, ModelError, SettingError, SourceError, TiledetError
from tiledet.files import read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 1_000_000  # hundreds of times a real one, so a video named by mistake is refused at once
MAX_MISTAKES = 10  # a screenful
SECRET_KEYS = {"source", "password", "token", "admin_token", "urls"}
URL_KEYS = {"source", "urls"}
# Words that other programs use, and that no likeness of spelling leads from.
SYNONYMS = {
    "url": "source",
    "cooldown": "cooldown_s",
    "fps": "max_fps",
    "rate": "max_fps",
    "objects": "classes",
    "confidence": "threshold",
    "min_score": "threshold",
    "polygon": "points",
    "coordinates": "points",
    "broker": "host",
    "user": "username",
    "ssl": "tls",
    "path": "directory",
    "dir": "directory",
    "port": "listen",
    "host": "listen",
}
TOML_WORDS = {
    "missing": "This is required.",
    "model_type": "This should be a table, with keys under it.",
    "dict_type": "This should be a table, with a name for each entry.",
    "list_type": "This should be a list, in [square brackets].",
    "tuple_type": "This should be a point, [x, y].",
    "path_type": "This should be a path, in quotes.",
}

Key = tuple[str | int, ...]
SomeTable = TypeVar("SomeTable", bound=Table)


def load_config(path: Path, variables: Variables) -> Config:
    if not (document := _parse(path)):
        raise SettingError(f"{path} is empty: add a [cameras.NAME] table with a source.")
    return _validate(document, path, variables)


def load_own_config(path: Path, state_folder: Path, variables: Variables) -> Config:
    """For `tiledet serve` with no file. The user's own need not be there, and adds to these defaults."""
    document = _parse(path) if os.path.lexists(path) else {}
    document.setdefault("state_file", str(state_folder / "tiledet.state.json"))
    if isinstance(record := document.get("record", {}), dict):
        document["record"] = {"directory": str(state_folder / "recordings"), "clips": True} | record
    return _validate(document, path, variables)


def _validate(document: dict[str, Any], path: Path, variables: Variables) -> Config:
    try:
        return Config.model_validate(
            _expand(document, (), path, variables), context={"folder": path.absolute().parent}
        )
    except ValidationError as error:
        mistakes = [f"{path}: {mistake}" for mistake in _explain_mistakes(error, Config)]
        raise SettingError(variables.hide("\n".join(mistakes))) from None


def read_table(kind: type[SomeTable], keys: dict[str, Any]) -> SomeTable:
    """No `${NAME}` is filled in, or a request could send the daemon's secrets to any server."""
    try:
        return kind.model_validate(keys)
    except ValidationError as error:
        raise SettingError(" ".join(_explain_mistakes(error, kind))) from None


def _explain_mistakes(error: ValidationError, root: type[Table]) -> list[str]:
    """A sentence for each, after its key. A misspelt key is one mistake, not an unknown and a missing one."""
    errors = error.errors()
    unknown = [each["loc"] for each in errors if each["type"] == "extra_forbidden"][:MAX_MISTAKES]
    meant = {(*key[:-1], _guess_key(key, root)) for key in unknown}
    told = [each for each in errors if not (each["type"] == "missing" and each["loc"] in meant)]
    return [f"{_write_key(each['loc'])}: {_explain(each, root)}" for each in told[:MAX_MISTAKES]]


@contextmanager
def blame(path: Path, *key: str) -> Iterator[None]:
    """Say where in the file a setting is that the library refuses."""
    try:
        yield
    except DownloadError as error:  # no mistake in the file: the network may come up later
        raise TiledetError(str(error)) from None
    except (SettingError, ModelError, SourceError) as error:
        raise SettingError(f"{path}: {_write_key(key)}: {error}") from None


def _parse(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_BYTES)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise SettingError(f"{path} nests its lists too deeply to be a configuration.") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingError(f"{path} is not valid TOML: {error}.{_hint_at_syntax(text, str(error))}") from None


def _hint_at_syntax(text: str, complaint: str) -> str:
    """The line itself is never shown: it may hold a password."""
    number = re.search(r"at line (\d+)", complaint)
    line = text.split("\n")[int(number[1]) - 1 if number else -1]
    if "\xa0" in line:
        return " The line has a no-break space, as pasted from a web page: type its spaces again."
    if line.startswith("```"):
        return " Delete the lines of ``` that came with it from a web page."
    if "\\" in line:
        return " Put text that has backslashes in 'single quotes'."
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return ' Use "straight quotes", not curly ones.'
    return ' Text needs "quotes" round it.' if re.search(r"=\s*[A-Za-z$/]", line) else ""


def _expand(value: Any, key: Key, path: Path, variables: Variables) -> Any:
    if isinstance(value, dict):
        return {name: _expand(item, (*key, name), path, variables) for name, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, (*key, index), path, variables) for index, item in enumerate(value)]
    if not isinstance(value, str):
        return value
    name = next(part for part in reversed(key) if isinstance(part, str))
    try:
        return variables.expand(value, url=name in URL_KEYS, secret=name in SECRET_KEYS)
    except KeyError as error:
        message = f"The environment variable {error.args[0]} is not set: set it, or write the value here."
        raise SettingError(f"{path}: {_write_key(key)}: {message}") from None


def _write_key(key: Key) -> str:
    parts = (
        f"[{part}]"
        if isinstance(part, int)
        else "." + (part if re.fullmatch(r"[\w-]+", part) else json.dumps(part, ensure_ascii=False))
        for part in key
    )
    return "".join(parts).lstrip(".")


def _explain(error: ErrorDetails, root: type[Table]) -> str:
    if error["type"] == "extra_forbidden":
        likely = _guess_key(error["loc"], root)
        known = ", ".join(_list_keys_beside(error["loc"], root))
        return (
            f"Unknown key. Did you mean {likely}?" if likely else f"Unknown key. The keys here are {known}."
        )
    if error["type"] in ("too_long", "too_short"):
        return _explain_count(error)
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    return (
        TOML_WORDS.get(error["type"]) or re.sub("^(Input|List|Tuple|Dictionary)", "This", error["msg"]) + "."
    )


def _explain_count(error: ErrorDetails) -> str:
    if error["ctx"]["field_type"] == "Tuple":
        return TOML_WORDS["tuple_type"]
    if error["type"] == "too_short":
        return "This list is empty: fill it, or leave the key out."
    things, limit = error["loc"][-1], error["ctx"]["max_length"]
    remedy = "share them among several daemons" if things == "cameras" else "take some out"
    return f"There are {len(error['input'])} {things}, and the limit is {limit}: {remedy}."


def _guess_key(key: Key, root: type[Table]) -> str | None:
    word, known = str(key[-1]).lower(), _list_keys_beside(key, root)
    if SYNONYMS.get(word) in known:
        return SYNONYMS[word]
    return next(iter(difflib.get_close_matches(word, known, n=1, cutoff=0.7)), None)


def _list_keys_beside(key: Key, root: type[Table]) -> list[str]:
    table: Any = root
    parts = iter(key[:-1])
    for part in parts:
        field = table.model_fields[str(part)]
        if field.default == {}:
            next(parts)  # the user's name for a camera, zone or mask
        kinds = (field.annotation, *get_args(field.annotation))
        table = next(kind for kind in kinds if hasattr(kind, "model_fields"))
    return list(table.model_fields)
