"""Kinds of detection head. A new kind is one module with a `recognise` function, listed here."""

from tiledet.errors import ModelError
from tiledet.model.heads import anchored, decoded, ranked, raw, ssd
from tiledet.model.heads.base import Clues, Head, Outputs

__all__ = ["Clues", "Head", "Outputs", "recognise"]

_KINDS = (ssd, ranked, raw, anchored, decoded)


def recognise(clues: Clues) -> Head:
    """The decoder for a model with these outputs."""
    if clues.metadata.task == "obb":
        raise ModelError("it gives rotated boxes: export a plain detection model")
    for kind in _KINDS:
        if head := kind.recognise(clues):
            return head
    shapes = ", ".join(str(list(output.shape)) for output in clues.graph.outputs[:6])
    raise ModelError(
        f"its outputs ({shapes}) are not those of a detector whose head tiledet knows: "
        "use a YOLO or SSD detection model"
    )
