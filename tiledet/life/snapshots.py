"""The close-up that goes with an event, and the choice of an object's best view."""

import io
import json
import math

import cv2
import numpy as np
import PIL.Image

from tiledet.boxes import Box, Flags, Floats, Size, are_cut, areas, clipped, share_inside, touching
from tiledet.frames import Image, Picture
from tiledet.life.parking import looks_as_it_did
from tiledet.life.visits import Visit
from tiledet.result import Detection

JPEG_QUALITY = 80  # beyond it files grow fast and look no better
CLOSE_UP_WH = (640, 480)  # at most: a phone's notification shows no more
NARROWEST_CLOSE_UP = 320  # so that a distant object comes with enough ground to tell where it is
CONTEXT = 1.8  # a close-up is this many times as large as its object
OUTLINE_BGR = (90, 220, 255)  # a yellow that shows on grass, roads and night pictures
OUTLINE_GAP_PX = 3  # the outline covers none of the object
BETTER_VIEW = 1.15  # a smaller gain is not worth encoding a picture


def encode_jpeg(image: Image, max_width: int | None = None) -> bytes:
    _, encoded = cv2.imencode(".jpg", shrink(image, max_width), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    return encoded.tobytes()


def shrink(image: Image, max_width: int | None) -> Image:
    height, width = image.shape[:2]
    if max_width is None or width <= max_width:
        return image
    size_wh = (max_width, max(1, round(height * max_width / width)))
    # Linear sampling is several times as fast, and as good down to a half.
    method = cv2.INTER_LINEAR if width <= 2 * max_width else cv2.INTER_AREA
    return np.asarray(cv2.resize(image, size_wh, interpolation=method))


def measure_cover(xyxy: Floats, is_parked: Flags) -> Floats:
    """The largest share of each box that a passer-by overlaps. Parked neighbours are part of its look."""
    own, other = touching(xyxy, xyxy)
    shares, cover = share_inside(xyxy[own], xyxy[other]), np.zeros(len(xyxy))
    np.maximum.at(cover, own, shares * ((own != other) & ~is_parked[other]))
    return cover


def rate_view(visit: Visit, found: Detection, picture: Picture) -> Visit:
    """The best view is sure, large, uncut and uncovered. Snapshots and crops both go by it."""
    if visit.merit and found.age_s:
        return visit
    # A parked thing's box swells when something passes, which makes the thing no larger.
    box = clipped(np.array(visit.box), np.array(visit.place))
    merit = found.score * math.sqrt(areas(box)) * (0.5 if are_cut(box, picture.stored_wh).any() else 1)
    merit *= 1 - 0.9 * visit.cover  # never 0, which means that it has no picture
    if visit.merit and merit <= BETTER_VIEW * visit.merit:
        return visit
    # Traffic scores higher than what it hides. A thing that has stood is pictured only as it looked then.
    if visit.merit and visit.has_parked and not visit.is_creature and not looks_as_it_did(visit, picture):
        return visit
    return visit.but(merit=merit, is_best_view=True)


def take_close_up(image: Image, box: Box, pixel_aspect: float = 1.0) -> bytes:
    """The object outlined in its surroundings, as a JPEG whose comment says where in the frame it was."""
    size_wh = (image.shape[1], image.shape[0])
    rows, columns = _frame_close_up(box, size_wh)
    picture = shrink(image[rows, columns], CLOSE_UP_WH[0]).copy()
    if pixel_aspect != 1:  # a recorder's 1080N stores each pair of columns as one
        picture = np.asarray(cv2.resize(picture, None, fx=pixel_aspect, fy=1))
    corners = np.reshape(_locate_in_close_up(box, size_wh, picture), (2, 2))
    top_left, bottom_right = (corners + OUTLINE_GAP_PX * np.array([[-1], [1]])).round().astype(int).tolist()
    cv2.rectangle(picture, top_left, bottom_right, OUTLINE_BGR, 2)
    comment = json.dumps({"box": [round(float(side), 1) for side in box], "size_wh": size_wh})
    jpeg = io.BytesIO()
    PIL.Image.fromarray(picture[..., ::-1]).save(jpeg, "JPEG", quality=JPEG_QUALITY, comment=comment)
    return jpeg.getvalue()


def open_close_up(jpeg: bytes, box: Box, size_wh: Size) -> tuple[Image, Box, Size]:
    """The object's pixels, its box and the frame's size. Those given serve for a picture with no comment."""
    with PIL.Image.open(io.BytesIO(jpeg)) as picture:
        if comment := picture.info.get("comment"):
            where = json.loads(comment)
            box, size_wh = where["box"], where["size_wh"]
        pixels = np.asarray(picture.convert("RGB"))[..., ::-1]
    return cut_out(pixels, _locate_in_close_up(box, size_wh, pixels)), box, size_wh


def cut_out(image: Image, box: Box) -> Image:
    """At least one pixel, and none beyond the picture."""
    x1, y1, x2, y2 = box
    height, width = image.shape[:2]
    return image[_fit_span((y1 + y2) / 2, y2 - y1, height), _fit_span((x1 + x2) / 2, x2 - x1, width)]


def _frame_close_up(box: Box, size_wh: Size) -> tuple[slice, slice]:
    """The frame's rows and columns that a close-up shows."""
    x1, y1, x2, y2 = box
    aspect = CLOSE_UP_WH[0] / CLOSE_UP_WH[1]
    width = max(NARROWEST_CLOSE_UP, CONTEXT * (x2 - x1), CONTEXT * (y2 - y1) * aspect)
    return _fit_span((y1 + y2) / 2, width / aspect, size_wh[1]), _fit_span((x1 + x2) / 2, width, size_wh[0])


def _locate_in_close_up(box: Box, size_wh: Size, picture: Image) -> Box:
    rows, columns = _frame_close_up(box, size_wh)
    scale = (
        picture.shape[1] / (columns.stop - columns.start),
        picture.shape[0] / (rows.stop - rows.start),
    ) * 2
    x1, y1, x2, y2 = ((np.array(box) - (columns.start, rows.start) * 2) * scale).tolist()
    return x1, y1, x2, y2


def _fit_span(centre: float, length: float, limit: int) -> slice:
    whole = min(max(1, round(length)), limit)
    start = min(max(0, round(centre - whole / 2)), limit - whole)
    return slice(start, start + whole)
