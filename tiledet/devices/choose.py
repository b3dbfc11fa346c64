"""Choosing the model file and the devices that run it."""

import logging
import os
import shlex
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from tiledet.cores import usable_cores
from tiledet.devices.cpu import open_litert
from tiledet.devices.edgetpu.coral import open_corals
from tiledet.devices.edgetpu.listing import NoCoralError, Term, list_tpus, parse_terms, select
from tiledet.devices.faster import open_faster
from tiledet.devices.openvino import open_openvino
from tiledet.devices.pool import Pool
from tiledet.errors import DeviceError, ModelError
from tiledet.model.catalogue import CORAL_DEFAULT
from tiledet.model.loading import Anchors, Labels, Model
from tiledet.model.onnx_file import is_onnx
from tiledet.model.variants import Variants, find_variants

log = logging.getLogger(__name__)

ModelName = str | os.PathLike[str] | None  # a file, a catalogue name, or None for the default


def open_engine(
    model: ModelName,
    device: str,
    threads: int | None,
    labels: Labels | None,
    anchors: Anchors | None,
    input_range: str | Sequence[float] | None = None,
) -> tuple[Model, Pool]:
    """Load the model that `model` names and start the devices that `device` names."""
    mode, terms = _parse_device(device)
    variants = find_variants(model, needs_compiled=mode == "edgetpu")
    if input_range is not None:
        variants = variants.with_range(input_range)
    if mode == "edgetpu":
        return _open_on_corals(variants, terms, labels, anchors)
    reason: Exception | str | None = None
    if mode == "auto" and variants.compiled:
        try:
            return _open_on_corals(variants, terms, labels, anchors)
        except (DeviceError, ModelError) as error:
            if isinstance(error, DeviceError) and not variants.plain:
                raise DeviceError(
                    f"{variants.name} runs only on a Coral, and its uncompiled file is not here. {error}"
                ) from error
            if not variants.plain:
                raise
            reason = error if variants.expects_coral or not isinstance(error, NoCoralError) else None
    loaded = _load_plain(variants, mode, labels, anchors)
    _warn_of_cpu(loaded, reason)
    open_cpu = open_faster if mode == "auto" else open_litert
    if mode == "openvino" or is_onnx(loaded.path):
        open_cpu = open_openvino
    with ExitStack() as stack:
        if mode == "auto" and not variants.compiled:  # meanwhile, since it waits for a process to start
            listing = threading.Thread(target=_warn_of_idle_coral, args=(variants, loaded), daemon=True)
            listing.start()
            stack.callback(listing.join)
        cpu = open_cpu(loaded, threads or usable_cores())
    return loaded, Pool([cpu])


def find_model(
    model: ModelName, labels: Labels | None = None, anchors: Anchors | None = None, device: str = "auto"
) -> Model:
    """The model that `open_engine` would try first, with the same checks, but without opening a device."""
    mode, _ = _parse_device(device)
    variants = find_variants(model, needs_compiled=mode == "edgetpu")
    if variants.compiled and (mode == "edgetpu" or (mode == "auto" and (not variants.plain or _has_coral()))):
        return variants.compiled(labels, anchors)
    return _load_plain(variants, mode, labels, anchors)


def _parse_device(device: str) -> tuple[str, tuple[Term, ...]]:
    device = str(device).strip().lower()
    is_mode = device in ("auto", "cpu", "openvino", "edgetpu")
    return (device, ()) if is_mode else ("edgetpu", parse_terms(device))


def _open_on_corals(
    variants: Variants, terms: tuple[Term, ...], labels: Labels | None, anchors: Anchors | None
) -> tuple[Model, Pool]:
    listing = list_tpus()
    chosen = select(terms, listing.tpus)  # ahead of any download
    compiled = variants.compiled
    loaded = compiled(labels, anchors) if compiled else _load_plain(variants, "edgetpu", labels, anchors)
    pool = open_corals(loaded, chosen, listing, take_new=not terms)
    if not loaded.graph.compiled:
        _warn_of_cpu(loaded, _explain_uncompiled(variants, loaded))
    return loaded, pool


def _load_plain(variants: Variants, mode: str, labels: Labels | None, anchors: Anchors | None) -> Model:
    if variants.plain is None:
        raise ModelError(
            f"{variants.name} is compiled for the Edge TPU, so a CPU cannot run it: "
            "use a Coral, or a model that is not compiled."
        )
    loaded = variants.plain(labels, anchors)
    if is_onnx(loaded.path) and mode not in ("auto", "openvino"):
        raise ModelError(
            f"{variants.name} is an ONNX file, which only OpenVINO runs: "
            "use --device openvino, or export the network as an int8 .tflite file."
        )
    return loaded


def _warn_of_cpu(model: Model, reason: Exception | str | None) -> None:
    if reason:
        log.warning("Running %s on the CPU. %s", model.path.name, reason)


def _warn_of_idle_coral(variants: Variants, model: Model) -> None:
    """Not on a machine that shows no sign of a Coral."""
    try:
        select((), list_tpus().tpus)
    except DeviceError as error:
        _warn_of_cpu(model, None if isinstance(error, NoCoralError) else error)
    else:
        _warn_of_cpu(model, _explain_uncompiled(variants, model))


def _explain_uncompiled(variants: Variants, model: Model) -> str:
    compile_it = f"run `tiledet model compile {shlex.quote(variants.name)}` once"
    return (
        "The Coral is idle, because this model is not compiled for the Edge TPU: "
        f"{'export it as an int8 .tflite file and compile that' if is_onnx(model.path) else compile_it}, "
        f"or take a compiled one, as with `-m {CORAL_DEFAULT}`."
    )


def _has_coral() -> bool:
    with suppress(DeviceError):
        return bool(list_tpus().tpus)
    return False
