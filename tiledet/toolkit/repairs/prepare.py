"""Repair a model, and prove on the CPU that it still does the same."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tiledet.errors import ModelError
from tiledet.model.graph import reporting_damage
from tiledet.model.loading import load_model
from tiledet.model.metadata import parse_anchors, read_metadata
from tiledet.model.tflite_file import read_model_bytes
from tiledet.toolkit.graph.reader import unpack
from tiledet.toolkit.graph.subgraph import Subgraph, Tensor
from tiledet.toolkit.graph.writer import pack
from tiledet.toolkit.repairs.activations import LeakyForm
from tiledet.toolkit.repairs.agreement import Agreement, Trial, compare_safely
from tiledet.toolkit.repairs.edits import has_sigmoid, record, record_box_formula, repair


@dataclass(frozen=True)
class Prepared:
    content: bytes
    network: Subgraph
    repairs: list[str]
    agreement: Agreement | None  # None when nothing was changed


def prepare(
    path: Path,
    pictures: Sequence[Path] = (),
    *,
    leaky_form: LeakyForm = "prelu",
    labels: Sequence[str] | None = None,
    anchors: str | None = None,
    compare: Callable[[Trial], Agreement | None] = compare_safely,
) -> Prepared:
    """The repaired file's bytes. Whether to keep them is for the caller, by the agreement."""
    content = read_model_bytes(path)
    with reporting_damage(path):
        old, network = unpack(content), unpack(content)
        read_metadata(network.attachments, path)  # refuses a format that is newer than ours
        originals = dict(zip(_activations(network), _activations(old), strict=True))
        repairs = repair(network, leaky_form) + _record_settings(network, old, labels, anchors)
        if not repairs:
            return Prepared(content, network, [], None)
        reference = replace(old, outputs=[originals[tensor] for tensor in network.outputs])
        reference.prune()
        files = {"old": content, "reference": pack(reference), "new": pack(network)}
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(folder, f"{name}.tflite") for name in files}
        for name, file in paths.items():
            file.write_bytes(files[name])
        if labels or anchors:
            _require_usable(paths["new"], path)
        shown = [str(picture.absolute()) for picture in pictures]
        names = list(labels) if labels else None
        agreement = compare(
            Trial(str(paths["old"]), str(paths["reference"]), str(paths["new"]), shown, anchors, names)
        )
    if agreement is None:
        raise ModelError(
            f"The interpreter cannot run {path}, so no repair can be verified: "
            "export it again, with built-in ops only."
        )
    return Prepared(files["new"], network, repairs, agreement)


def _activations(network: Subgraph) -> list[Tensor]:
    made = [tensor for op in network.ops for tensor in op.outputs]
    return [*network.inputs, *made, *network.outputs]


def _record_settings(
    network: Subgraph, old: Subgraph, labels: Sequence[str] | None, anchors: str | None
) -> list[str]:
    lines = []
    if labels and record(network, {"names": list(labels)}):
        lines.append(f"Recorded {len(labels)} class names in the file.")
    if anchors and record(network, {"anchors": parse_anchors(anchors).astype(float).round(3).tolist()}):
        lines.append("Recorded the anchors in the file.")
    if has_sigmoid(network) != has_sigmoid(old):
        record_box_formula(network, old)
    return lines


def _require_usable(prepared: Path, original: Path) -> None:
    """Names or anchors that do not fit must not be sealed into a file."""
    try:
        load_model(prepared)
    except ModelError as refusal:
        raise ModelError(str(refusal).replace(str(prepared), str(original))) from None
