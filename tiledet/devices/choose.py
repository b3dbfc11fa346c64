"""Choosing the model file and the devices that run it."""

import logging
import os
from contextlib import suppress

from tiledet.devices.base import Cpu
from tiledet.devices.edgetpu.coral import open_corals
from tiledet.devices.edgetpu.listing import NoCoralError, Term, list_tpus, parse_terms, select
from tiledet.devices.pool import Pool
from tiledet.errors import DeviceError, ModelError
from tiledet.model.loading import Anchors, Labels, Model
from tiledet.model.variants import Twins, find_twins

log = logging.getLogger(__name__)

ModelName = str | os.PathLike[str] | None  # a file, a catalogue name, or None for the default

_COMPILE = "Compile it with `tiledet model compile`, or choose one from `tiledet model list`."
_IDLE = f"The Coral is idle, because this model is not compiled for the Edge TPU. {_COMPILE}"


def open_engine(
    model: ModelName, device: str, threads: int | None, labels: Labels | None, anchors: Anchors | None
) -> tuple[Model, Pool]:
    """Load the model that `model` names and start the devices that `device` names."""
    mode, terms = _parse(device)
    twins = find_twins(model)
    if mode == "edgetpu":
        return _on_corals(twins, terms, labels, anchors)
    reason: Exception | str | None = None
    if mode == "auto" and twins.compiled:
        try:
            return _on_corals(twins, terms, labels, anchors)
        except (DeviceError, ModelError) as error:
            if isinstance(error, DeviceError) and not twins.plain:
                raise DeviceError(
                    f"{twins.name} runs only on a Coral, and has no CPU twin. {error}"
                ) from error
            if not twins.plain:
                raise
            reason = error if twins.expects_coral or not isinstance(error, NoCoralError) else None
    elif mode == "auto":
        reason = _IDLE if _has_coral() else None
    loaded = _for_cpu(twins, labels, anchors)
    if reason:
        log.warning("Running %s on the CPU. %s", loaded.path.name, reason)
    return loaded, Pool([Cpu(loaded.path, threads)])


def find_model(
    model: ModelName, labels: Labels | None = None, anchors: Anchors | None = None, device: str = "auto"
) -> Model:
    """The model that `open_engine` would try first, with the same checks, but without opening a device."""
    mode, _ = _parse(device)
    twins = find_twins(model)
    if twins.compiled and mode != "cpu" and (mode == "edgetpu" or not twins.plain or _has_coral()):
        return twins.compiled(labels, anchors)
    return _for_cpu(twins, labels, anchors)


def _parse(device: str) -> tuple[str, tuple[Term, ...]]:
    device = str(device).strip().lower()
    return (device, ()) if device in ("auto", "cpu", "edgetpu") else ("edgetpu", parse_terms(device))


def _on_corals(
    twins: Twins, terms: tuple[Term, ...], labels: Labels | None, anchors: Anchors | None
) -> tuple[Model, Pool]:
    listing = list_tpus()
    chosen = select(terms, listing.tpus)  # ahead of any download
    loaded = twins.compiled(labels, anchors) if twins.compiled else _for_cpu(twins, labels, anchors)
    pool = open_corals(loaded, chosen, listing, take_new=not terms)
    if not loaded.graph.compiled:
        log.warning("%s is not compiled for the Edge TPU, so it runs on the CPU. %s", twins.name, _COMPILE)
    return loaded, pool


def _for_cpu(twins: Twins, labels: Labels | None, anchors: Anchors | None) -> Model:
    if twins.plain is None:
        raise ModelError(
            f"{twins.name} is compiled for the Edge TPU, so a CPU cannot run it: "
            "use a Coral, or a model that is not compiled."
        )
    return twins.plain(labels, anchors)


def _has_coral() -> bool:
    with suppress(DeviceError):
        return bool(list_tpus().tpus)
    return False
