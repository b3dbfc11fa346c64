"""A model comes in up to two files: one compiled for the Edge TPU, and the plain one that a CPU can run."""

import hashlib
import logging
import os
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tiledet.errors import ModelError
from tiledet.model import catalogue
from tiledet.model.download import Remote
from tiledet.model.loading import Anchors, Labels, Model, load_model
from tiledet.model.metadata import read_metadata
from tiledet.model.pixels import parse_range
from tiledet.model.tflite_file import read_graph

log = logging.getLogger(__name__)

SUFFIX = "_edgetpu"

Loader = Callable[[Labels | None, Anchors | None], Model]


@dataclass(frozen=True)
class Variants:
    """Nothing is downloaded until one of them is loaded."""

    name: str
    compiled: Loader | None
    plain: Loader | None
    expects_coral: bool = False  # whether running on the CPU instead would be news to the user

    def with_range(self, given: str | Sequence[float]) -> "Variants":
        """The same files, which take these values for black and white."""
        input_range = parse_range(given)

        def load_stated(load: Loader, labels: Labels | None, anchors: Anchors | None) -> Model:
            model = load(labels, anchors)
            model.set_range(input_range)
            return model

        compiled, plain = (
            partial(load_stated, each) if each else None for each in (self.compiled, self.plain)
        )
        return replace(self, compiled=compiled, plain=plain)


def find_variants(model: str | os.PathLike[str] | None, needs_compiled: bool = False) -> Variants:
    """The files that a path or a catalogue name stands for.

    None is the built-in model. Until the user has compiled that, a Coral gets the catalogue's default if it
    has been downloaded, or if `needs_compiled` says to download it.
    """
    if model is None:
        builtin, entry = _find_builtin(), catalogue.find(catalogue.CORAL_DEFAULT)
        if not builtin.compiled and (needs_compiled or all(file.is_in(entry.folder) for file in entry.files)):
            return replace(builtin, compiled=_find_listed(entry).compiled)
        return builtin
    name = os.path.expanduser(model)  # noqa: PTH111, as Path's raises with no home
    path = Path(name)
    if name != path.stem or (os.access(path, os.F_OK) and path.is_file()):
        return _find_beside(path)
    return _find_builtin() if name.lower() == catalogue.BUILTIN_NAME else _find_listed(catalogue.find(name))


def _find_builtin() -> Variants:
    compiled = catalogue.compiled_builtin_path()
    return _pair(catalogue.BUILTIN_NAME, compiled if _is_compiled(compiled) else None, catalogue.BUILTIN)


def _find_listed(entry: catalogue.Entry) -> Variants:
    def loader(remote: Remote) -> Loader:
        return lambda labels, anchors: entry.load(entry.path(remote), labels, anchors)

    compiled, plain = (loader(remote) if remote else None for remote in (entry.compiled, entry.plain))
    if _is_compiled(entry.own_compiled_path):
        compiled = partial(entry.load, entry.own_compiled_path)
    return Variants(entry.name, compiled, plain, expects_coral=compiled is not None)


def _find_beside(path: Path) -> Variants:
    """The name only says where to look: the custom op inside says which is which."""
    if read_graph(path).compiled:
        plain = path.with_stem(path.stem.removesuffix(SUFFIX) or path.stem)
        return replace(_pair(str(path), path, plain if _are_twins(path, plain) else None), expects_coral=True)
    compiled = path.with_stem(path.stem + SUFFIX)
    return _pair(str(path), compiled if _are_twins(compiled, path) else None, path)


def _are_twins(compiled: Path, plain: Path) -> bool:
    """Not once the plain one has been retrained, or the device would decide which model runs."""
    if not _is_compiled(compiled) or _is_compiled(plain) is not False:
        return False
    source_sha256 = read_metadata(read_graph(compiled).attachments, compiled).source_sha256
    return source_sha256 in (None, hashlib.sha256(plain.read_bytes()).hexdigest())


def _is_compiled(path: Path) -> bool | None:
    """None if there is no such model."""
    with suppress(ModelError):
        return read_graph(path).compiled
    return None


def _pair(name: str, compiled: Path | None, plain: Path | None) -> Variants:
    return Variants(
        name,
        partial(_load_compiled, compiled, plain) if compiled else None,
        partial(load_model, plain) if plain else None,
    )


def _load_compiled(path: Path, plain: Path | None, labels: Labels | None, anchors: Anchors | None) -> Model:
    if plain is None:
        return load_model(path, labels, anchors)
    attachments = read_graph(path).attachments
    # tiledet notes what it compiled. Of the compiler's own output, only the time is known.
    if not read_metadata(attachments, path).source_sha256 and _may_be_stale(path, plain):
        log.warning(
            "%s is older than %s, so the Coral may run an old model: run `tiledet model compile %s`.",
            path,
            plain.name,
            shlex.quote(str(plain)),
        )
    if not attachments:  # names and anchors are appended to a model, and the compiler drops them
        known = read_metadata(read_graph(plain).attachments, plain)
        labels = known.names if labels is None else labels
        if anchors is None and known.anchors is not None:
            anchors = known.anchors.tolist()
    return load_model(path, labels, anchors)


def _may_be_stale(compiled: Path, plain: Path) -> bool:
    # The built-in model's compiled file lies in a folder named after its weights, and outlives a reinstall.
    return plain != catalogue.BUILTIN and compiled.stat().st_mtime_ns < plain.stat().st_mtime_ns
