"""A model comes in up to two files: one compiled for the Edge TPU, and the one that a CPU can run."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tiledet.errors import ModelError
from tiledet.model import catalogue
from tiledet.model.download import Remote
from tiledet.model.loading import Anchors, Labels, Model, load_model
from tiledet.model.metadata import read_metadata
from tiledet.model.tflite_file import read_graph

SUFFIX = "_edgetpu"

Loader = Callable[[Labels | None, Anchors | None], Model]


@dataclass(frozen=True)
class Twins:
    """Nothing is downloaded until one of them is loaded."""

    name: str
    compiled: Loader | None
    plain: Loader | None
    expects_coral: bool = False  # whether running on the CPU instead would be news to the user


def find_twins(model: str | os.PathLike[str] | None) -> Twins:
    """The files that a path or a catalogue name stands for. None is the default model."""
    if model is None:
        builtin = _builtin()
        return replace(builtin, compiled=builtin.compiled or _listed(catalogue.CORAL_DEFAULT).compiled)
    name = os.path.expanduser(model)  # noqa: PTH111, as Path's raises with no home
    path = Path(name)
    if name != path.stem or (os.access(path, os.F_OK) and path.is_file()):
        return _beside(path)
    return _builtin() if name.lower() == catalogue.BUILTIN_NAME else _listed(name)


def _builtin() -> Twins:
    compiled = catalogue.compiled_builtin_path()
    return _files(catalogue.BUILTIN_NAME, compiled if _is_compiled(compiled) else None, catalogue.BUILTIN)


def _listed(name: str) -> Twins:
    entry = catalogue.find(name)

    def loader(remote: Remote) -> Loader:
        return lambda labels, anchors: load_model(
            entry.path(remote),
            entry.names if labels is None else labels,
            entry.anchors if anchors is None else anchors,
        )

    compiled, plain = (loader(remote) if remote else None for remote in (entry.compiled, entry.plain))
    return Twins(entry.name, compiled, plain, expects_coral=compiled is not None)


def _beside(path: Path) -> Twins:
    """The name only says where to look: the custom op inside says which is which."""
    if read_graph(path).compiled:
        twin = path.with_stem(path.stem.removesuffix(SUFFIX) or path.stem)
        return replace(
            _files(str(path), path, twin if _is_compiled(twin) is False else None), expects_coral=True
        )
    twin = path.with_stem(path.stem + SUFFIX)
    return _files(str(path), twin if _is_compiled(twin) else None, path)


def _is_compiled(path: Path) -> bool | None:
    """None if there is no such model."""
    with suppress(ModelError):
        return read_graph(path).compiled
    return None


def _files(name: str, compiled: Path | None, plain: Path | None) -> Twins:
    return Twins(
        name,
        partial(_load_compiled, compiled, plain) if compiled else None,
        partial(load_model, plain) if plain else None,
    )


def _load_compiled(path: Path, twin: Path | None, labels: Labels | None, anchors: Anchors | None) -> Model:
    """Names and anchors are appended to a model, and the compiler's output may have lost them."""
    if twin and not read_graph(path).attachments:
        known = read_metadata(read_graph(twin).attachments, twin)
        labels = known.names if labels is None else labels
        if anchors is None and known.anchors is not None:
            anchors = known.anchors.tolist()
    return load_model(path, labels, anchors)
