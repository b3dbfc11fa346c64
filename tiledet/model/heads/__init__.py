"""Kinds of detection head. A new kind is one module with a `recognise` function, listed here."""

from tiledet.model.heads import anchored, decoded, ranked, raw, ssd
from tiledet.model.heads.base import Clues, Head

__all__ = ["Clues", "Head", "recognise"]

_KINDS = (ssd, ranked, raw, anchored, decoded)


def recognise(clues: Clues) -> Head | None:
    """The decoder for a model with these outputs."""
    return next((head for kind in _KINDS if (head := kind.recognise(clues))), None)
