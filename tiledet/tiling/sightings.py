"""Boxes in frame pixels that remember which placement showed them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tiledet.boxes import Boxes, Flags, Floats, Ints, Size, doubled, sizes

# Weaker sightings change no other box, so a threshold below this only adds boxes. It lies under the score
# that keeps a track at the default threshold, and above the haze that every model sees everywhere.
FLOOR = 0.1

# A side counts as cut this near an inner edge, on the sheet, since models stop a box just short of the edge.
EDGE_PX = 2.0
_EDGE_SHARE = 0.03  # of the box's side, on top of that: a large box is placed less exactly


@dataclass(frozen=True, eq=False)
class Sightings:
    """What one sheet or all of a frame's sheets showed. Placements are known by their number."""

    # For each placement, also those that showed nothing.
    regions: Floats
    scales: Floats  # sheet pixels to a frame pixel
    # For each box.
    boxes: Boxes
    placement_ids: Ints
    widest_ids: Ints  # the widest placement that showed it whole, which tells how much was seen round it
    cut_sides: Flags  # left, top, right, bottom
    is_part: Flags  # it has been marked down as part of something larger

    @staticmethod
    def of(boxes: Boxes, placement_ids: Ints, regions: Floats, scales: Floats) -> "Sightings":
        uncut, unmarked = np.zeros((len(boxes), 4), bool), np.zeros(len(boxes), bool)
        return Sightings(regions, scales, boxes, placement_ids, placement_ids, uncut, unmarked)

    @staticmethod
    def joined(parts: Sequence["Sightings"]) -> "Sightings":
        firsts = np.cumsum([0, *(len(part.scales) for part in parts)])
        placement_ids = (part.placement_ids + first for part, first in zip(parts, firsts, strict=False))
        return Sightings.of(
            Boxes.joined([part.boxes for part in parts]),
            np.concatenate([np.zeros(0, np.intp), *placement_ids]),
            np.concatenate([np.zeros((0, 4), np.float32), *(part.regions for part in parts)]),
            np.concatenate([np.zeros(0, np.float32), *(part.scales for part in parts)]),
        )

    @property
    def box_regions(self) -> Floats:
        return self.regions.take(self.widest_ids, axis=0)

    @property
    def box_scales(self) -> Floats:
        return self.scales.take(self.placement_ids)

    @property
    def cut(self) -> Flags:
        return self.cut_sides.any(axis=1)  # type: ignore[return-value]

    def __getitem__(self, which: Ints | Flags) -> "Sightings":
        """Some of the boxes, and all of the placements."""
        rows = np.flatnonzero(which) if which.dtype == bool else which  # `take` is the quickest way to index
        regions, scales, boxes, *columns = vars(self).values()
        return Sightings(regions, scales, boxes[rows], *(column.take(rows, axis=0) for column in columns))

    def with_boxes(self, xyxy: Floats, scores: Floats) -> "Sightings":
        return replace(self, boxes=Boxes(xyxy, scores, self.boxes.class_ids))

    def with_cut_sides(self, frame_wh: Size) -> "Sightings":
        """Note the sides that lie on their placement's edge. The frame's own edge cuts nothing."""
        xyxy, regions = self.boxes.xyxy, self.box_regions
        reach = EDGE_PX / self.box_scales[:, None] + _EDGE_SHARE * doubled(sizes(xyxy))
        return replace(self, cut_sides=(np.abs(xyxy - regions) < reach) & (regions != (0, 0, *frame_wh)))
