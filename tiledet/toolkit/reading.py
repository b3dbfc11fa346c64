"""How tiledet reads a model, as `model info` shows it. As a child, this module runs the model to find out."""

from collections.abc import Iterator
from pathlib import Path

from tiledet.devices.choose import open_engine
from tiledet.errors import TiledetError
from tiledet.labels import UNUSED
from tiledet.model.loading import Model
from tiledet.model.onnx_file import is_onnx
from tiledet.settings import THRESHOLD
from tiledet.toolkit.child import answer_parent, ask_child

Facts = list[tuple[str, str]]

_SHOWN_NAMES = 8  # about a line's worth
_TIMEOUT_S = 60  # for one inference; the largest YOLO takes about 10 s on a Raspberry Pi


def describe_reading(model: Model) -> Iterator[tuple[str, str]]:
    yield from _describe_head(model) if model.head.layout or model.graph.compiled else _ask_for_head(model)
    names = [name for name in model.names if name != UNUSED]
    shown = ", ".join(names[:_SHOWN_NAMES]) + ", ..." * (len(names) > _SHOWN_NAMES)
    guess = "" if model.metadata.names else " (a guess, since the file names none)"
    yield "Classes", f"{len(names)}: {shown}{guess}"
    yield "Threshold", f"{model.threshold or THRESHOLD:g} by default"


def _describe_head(model: Model) -> Facts:
    encoding, (width, height) = model.encoding, model.size_wh
    values = f"{encoding.channels.upper()} from {encoding.black:g} to {encoding.white:g}"
    return [
        ("Picture", f"{width} x {height}, given as {values}"),
        ("Head", f"taken for {model.head.kind}"),
        ("Layout", model.head.layout or "to be settled by its first inference that shows it"),
    ]


def _ask_for_head(model: Model) -> Facts:
    request = {"path": str(model.path), "names": model.names if model.metadata.names else None}
    try:
        return ask_child(__name__, request, _TIMEOUT_S) or [("Head", "unknown: the model does not run")]
    except TiledetError as refusal:
        return [("Head", str(refusal))]


def _run_for_head(path: str, names: list[str] | None) -> Facts:
    model, pool = open_engine(Path(path), "openvino" if is_onnx(Path(path)) else "cpu", 1, names, None)
    pool.close()
    return _describe_head(model)


if __name__ == "__main__":
    answer_parent(_run_for_head)
