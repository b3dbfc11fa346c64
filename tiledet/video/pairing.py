"""Which sighting belongs to which track."""

import lap
import numpy as np

from tiledet.boxes import (
    Boxes,
    Floats,
    Ints,
    around,
    centres,
    iou,
    sizes,
    touching,
)
from tiledet.video.appearance import compare_colours
from tiledet.video.moment import Moment
from tiledet.video.tracks import COAST_S, Tracks, is_moving

LEAST_IOU = 0.2  # with less, neighbours in a crowd swap
_OTHER_KIND_IOU = 0.7  # a box of another family must be the very same box
_REACH, _FIRST_REACH = 1.5, 3.0  # boxes grow by this to meet: more before the speed is known
_ESTABLISHED = 12  # sightings, after which more give a track no stronger claim
# A believed track claims the stronger of two boxes on its object, which would otherwise start a second one.
_OBJECT_CLAIM = 4.0  # times the box's score, so under 0.25 it claims less than other tracks do


def pair_up(
    tracks: Tracks, expected: Floats, boxes: Boxes, colours: Floats, families: Ints, moment: Moment
) -> tuple[Ints, Ints]:
    """The best pairing of tracks and sightings, by place, colour, and the confidence in each."""
    # A track's reach is wider until its speed is known, so that small, fast objects are caught. A mover's
    # widens while it is hidden, since it may have stopped or turned.
    moving = is_moving(tracks)
    hidden_s = np.minimum(moment.now_s - tracks["seen_s"], 2 * COAST_S) * moving
    reach = np.where(tracks["sightings"] == 1, _FIRST_REACH, _REACH + hidden_s / COAST_S)[:, None]
    track, sighting = touching(around(centres(expected), sizes(expected) * reach), boxes.xyxy)
    a, b = expected[track], boxes.xyxy[sighting]
    overlap = iou(a, b)
    nearness = iou(around(centres(a), sizes(a) * reach[track]), around(centres(b), sizes(b) * reach[track]))
    related = families[tracks["class_id"][track]] == families[boxes.class_ids[sighting]]
    may_move = (tracks["changed"] | moving)[track]
    allowed = np.where(related, np.where(may_move, nearness, overlap) > LEAST_IOU, overlap > _OTHER_KIND_IOU)
    # The offsets keep a young track and a weak sighting in the contest, so that place counts most.
    claims = np.sqrt(tracks["score"] + 0.3) * (np.minimum(tracks["sightings"], _ESTABLISHED) + 3)
    merit = (overlap + nearness) * compare_colours(tracks["colours"][track], colours[sighting])
    merit *= np.sqrt(boxes.scores[sighting] + 0.2) * claims[track]
    if not moment.motion.travelling:  # on the move, the stronger box is too often a neighbour
        merit *= np.where(tracks["believed"][track], _OBJECT_CLAIM * boxes.scores[sighting], 1)
    return _assign(track[allowed], sighting[allowed], merit[allowed])


def _assign(rows: Ints, columns: Ints, merit: Floats) -> tuple[Ints, Ints]:
    """The pairs with the most merit in all. Only contested ones go to the solver."""
    contested = (np.bincount(rows)[rows] > 1) | (np.bincount(columns)[columns] > 1)
    if not contested.any():
        return rows, columns
    row_ids, row = np.unique(rows[contested], return_inverse=True)
    column_ids, column = np.unique(columns[contested], return_inverse=True)
    cost = np.zeros((len(row_ids), len(column_ids)))
    cost[row, column] = -merit[contested]
    chosen = lap.lapjv(cost, extend_cost=True)[1]
    won = ~contested
    won[contested] = chosen[row] == column
    return rows[won], columns[won]
