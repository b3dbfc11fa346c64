"""SSD and EfficientDet, which end in TFLite's own post-processing op."""

from dataclasses import dataclass

import numpy as np

from tiledet.boxes import Boxes, Size
from tiledet.model.heads.base import Clues, Outputs


@dataclass(frozen=True)
class Ssd:
    indexes: tuple[int, ...]  # of the boxes, classes, scores and count
    classes: int | None
    size_wh: Size
    kind: str = "ssd"

    @property
    def layout(self) -> str:
        return f"boxes in output {self.indexes[0]} as corners from 0 to 1; scores as probabilities"

    def settle(self, outputs: Outputs) -> "Ssd":
        return self

    def decode(self, outputs: Outputs, threshold: float) -> Boxes:
        yxyx, class_ids, scores, count = (outputs[index][0] for index in self.indexes)
        rows = np.flatnonzero(scores[: int(count)] >= threshold)
        xyxy = yxyx[rows][:, [1, 0, 3, 2]] * np.array(self.size_wh * 2, np.float32)
        return Boxes(xyxy, scores[rows], class_ids[rows].astype(np.intp))


def recognise(clues: Clues) -> Ssd | None:
    # Exporters shuffle the model's outputs, but the op's own order is fixed.
    index_of = {tensor.ssd_slot: index for index, tensor in enumerate(clues.graph.outputs)}
    if not index_of.keys() >= {0, 1, 2, 3}:
        return None
    indexes = tuple(index_of[slot] for slot in range(4))
    return Ssd(indexes, clues.graph.ssd_options.get("num_classes"), clues.size_wh)
