"""What was found in one picture or frame."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike

from tiledet.bearings import cast_rays, compute_bearings, compute_ground_points
from tiledet.boxes import Box, Floats, Ints, centres
from tiledet.drawing import draw_detections
from tiledet.errors import SettingError
from tiledet.frames import Image, Picture, rotate_image
from tiledet.labels import COCO_80, COCO_90, select_classes
from tiledet.limits import apply_limit
from tiledet.settings import Limit, check_rotation
from tiledet.sources.pictures.images import read_image

EventType = Literal["arrival", "departure", "crossing"]
Direction = Literal["left", "right"]
State = Literal["moving", "parked", "hidden"]

_AT_REST: Any = None  # stands for a row of zeros for each object


class Detection(NamedTuple):
    label: str
    class_id: int
    score: float
    box: Box  # x1, y1, x2, y2 in pixels of the upright picture
    track_id: int | None  # None in a still
    age_s: float  # since the model last saw it


@dataclass(frozen=True, kw_only=True)
class Event:
    """An object has come into the picture or a zone, has left it, or has crossed a line."""

    event_type: EventType
    object_id: str  # of the visit: an object that comes back after its departure gets a new one
    track_id: int | None
    zone: str | None  # None for the whole picture
    label: str
    score: float  # the highest so far; without confirming, the last
    box: Box  # where it was last reported
    width: int
    height: int
    frame: int  # on which it was decided
    timestamp: Any  # of that frame
    duration_s: float  # of a departure: from when it was first reported there to when it last was
    snapshot: bytes | None = field(default=None, repr=False)  # a JPEG close-up, with `with_snapshots=True`
    line: str | None = None  # of a crossing, whose `zone` is None
    direction: Direction | None = None  # the side that it went to, for somebody who walks along the line


class Presence(NamedTuple):
    """An object that has arrived and not departed."""

    object_id: str
    track_id: int | None
    label: str
    score: float
    box: Box  # where it was last reported
    state: State
    zones: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """Parallel read-only arrays, best score first. Iterating gives `Detection`s; a mask gives a `Result`."""

    source: str
    frame: int
    timestamp: Any
    width: int
    height: int
    inferences: int
    xyxy: Floats
    scores: Floats
    class_ids: Ints
    track_ids: Ints | None
    ages_s: Floats
    names: tuple[str, ...]  # of all the model's classes
    regions: Floats  # the rectangles that this frame's inferences looked at
    image: Image | None = None  # only from a stream with `with_images=True`
    picture: Picture | None = None  # the daemon's, which is converted to colour only if somebody looks
    events: tuple[Event, ...] = ()  # of a video, since the last result that was taken
    present: tuple[Presence, ...] = ()
    best_views: tuple[int | None, ...] = ()  # with `with_images`: the tracks that have never shown better
    velocities: Floats = _AT_REST  # x and y in pixels a second, as the box moves in the picture
    target: Detection | None = None  # the object given to `follow`, unless it is lost

    def __post_init__(self) -> None:
        if self.velocities is _AT_REST:
            object.__setattr__(self, "velocities", np.zeros((len(self), 2), np.float32))
        columns = (self.xyxy, self.scores, self.class_ids, self.track_ids, self.ages_s, self.velocities)
        for array in (*columns, self.regions):
            if array is not None:
                array.flags.writeable = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()  # arrays come out of a pickle writable

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[Detection]:
        track_ids = [None] * len(self) if self.track_ids is None else self.track_ids.tolist()
        columns = (
            self.class_ids.tolist(),
            self.scores.tolist(),
            self.xyxy.tolist(),
            track_ids,
            self.ages_s.tolist(),
        )
        for class_id, score, box, track_id, age_s in zip(*columns, strict=True):
            yield Detection(self.names[class_id], class_id, score, tuple(box), track_id, age_s)

    @overload
    def __getitem__(self, which: int | np.integer[Any]) -> Detection: ...

    @overload
    def __getitem__(self, which: slice | ArrayLike) -> "Result": ...

    def __getitem__(self, which: Any) -> "Detection | Result":
        if isinstance(which, int | np.integer):
            return next(iter(self[np.array([which])]))
        return replace(
            self,
            xyxy=self.xyxy[which],
            scores=self.scores[which],
            class_ids=self.class_ids[which],
            track_ids=None if self.track_ids is None else self.track_ids[which],
            ages_s=self.ages_s[which],
            velocities=self.velocities[which],
        )

    def __repr__(self) -> str:
        return f"<Result of {self.source!r}, frame {self.frame}: {len(self)} found>"

    def filter(self, *, classes: Iterable[str] | None = None, threshold: Limit = 0) -> "Result":
        """Only the objects of these classes that score `threshold` or more, which may be given by class.

        `events` and `present` go by class alone, so that every arrival keeps its departure.
        """
        least: Any = threshold
        if isinstance(threshold, str | Mapping):
            by_class = apply_limit("threshold", threshold, self.names, [0] * len(self.names))
            least = np.array(by_class, self.scores.dtype)[self.class_ids]
        keep = self.scores >= least
        if classes is None:
            return self[keep]
        class_ids = list(select_classes(self.names, classes))
        labels = {self.names[class_id] for class_id in class_ids}
        return replace(
            self[keep & np.isin(self.class_ids, class_ids)],
            events=tuple(event for event in self.events if event.label in labels),
            present=tuple(each for each in self.present if each.label in labels),
        )

    def bearings(
        self, camera_matrix: ArrayLike, distortion: ArrayLike | None = None, *, fisheye: bool = False
    ) -> Floats:
        """A row of azimuth and elevation for each box's centre, in radians, positive to the left and up.

        The arguments are as `cv2.calibrateCamera` gives them, or `k` and `d` of ROS's `CameraInfo`, for
        pictures of this result's size. With `fisheye` they are from `cv2.fisheye`, or ROS's `equidistant`.
        """
        return compute_bearings(cast_rays(centres(self.xyxy), camera_matrix, distortion, fisheye))

    def ground_points(
        self,
        camera_matrix: ArrayLike,
        height_m: float,
        pitch: float,
        distortion: ArrayLike | None = None,
        *,
        fisheye: bool = False,
    ) -> Floats:
        """A row of metres forward and to the left for each object, on level ground; NaN above the horizon.

        An object stands at the middle of its box's bottom edge. The camera is `height_m` above the ground,
        and looks down by `pitch` radians. The calibration is as for `bearings`.
        """
        feet_xy = np.c_[centres(self.xyxy)[:, 0], self.xyxy[:, 3]]
        return compute_ground_points(cast_rays(feet_xy, camera_matrix, distortion, fisheye), height_m, pitch)

    def draw(self, image: Any = None, *, color: str = "bgr", regions: bool = False, rotate: int = 0) -> Image:
        """An annotated BGR copy of the result's own picture, or of `image`, given as it was to `detect`."""
        check_rotation(rotate)
        if image is None and self.image is None:
            raise SettingError(
                "This result holds no picture: pass the image, or stream with with_images=True."
            )
        canvas = read_image(self.image) if image is None else rotate_image(read_image(image, color), rotate)
        if canvas.shape[:2] != (self.height, self.width):
            size = f"{canvas.shape[1]} x {canvas.shape[0]}"
            raise SettingError(
                f"The image is {size}: draw on the {self.width} x {self.height} one that was searched."
            )
        return draw_detections(canvas, self, self.regions if regions else None)

    def to_dict(self) -> dict[str, Any]:
        """The content of a `--json` line."""
        return {
            "source": self.source,
            "frame": self.frame,
            "timestamp": self.timestamp,
            "width": self.width,
            "height": self.height,
            "inferences": self.inferences,
            "detections": self._describe_detections(),
        } | ({"events": list(map(_describe_event, self.events))} if self.events else {})

    def _describe_detections(self) -> list[dict[str, Any]]:
        """Whole columns are rounded at once, as a quiet frame has little time to spare."""
        places = (self.scores, 4), (self.xyxy, 1), (self.ages_s, 3)
        rounded = (column.astype(float).round(digits).tolist() for column, digits in places)
        track_ids = [None] * len(self) if self.track_ids is None else self.track_ids.tolist()
        return [
            {"label": self.names[class_id], "class_id": class_id, "score": score, "box": box}
            | ({"age_s": age_s} if track_id is None else {"track_id": track_id, "age_s": age_s})
            for class_id, track_id, score, box, age_s in zip(
                self.class_ids.tolist(), track_ids, *rounded, strict=True
            )
        ]

    def to_json(self) -> str:
        """One line. A caller's timestamp of a type that JSON lacks is written as text."""
        return json.dumps(self.to_dict(), default=str)

    def to_coco(
        self, image_id: int | str, category_ids: dict[str, int] | None = None
    ) -> list[dict[str, Any]]:
        """Entries of a COCO results file. `category_ids` maps labels to a data set's ids, and drops the rest.

        Without it, a model with COCO's classes gives COCO's ids, and any other gives its class ids.
        """
        if category_ids is None and self.names in (COCO_80, COCO_90):
            category_ids = {name: number for number, name in enumerate(COCO_90, 1)}
        entries = []
        for found in self:
            category_id = found.class_id if category_ids is None else category_ids.get(found.label)
            if category_id is not None:
                x1, y1, x2, y2 = found.box
                bbox = [round(value, 1) for value in (x1, y1, x2 - x1, y2 - y1)]
                entries.append(
                    {
                        "image_id": image_id,
                        "category_id": category_id,
                        "bbox": bbox,
                        "score": round(found.score, 4),
                    }
                )
        return entries

    def to_supervision(self) -> Any:
        """A `supervision.Detections`; supervision must be installed."""
        import supervision

        return supervision.Detections(
            xyxy=self.xyxy.copy(),
            confidence=self.scores.copy(),
            class_id=self.class_ids.copy(),
            tracker_id=None if self.track_ids is None else self.track_ids.copy(),
            data={"class_name": np.array(self.names)[self.class_ids]},
        )


def _describe_event(event: Event) -> dict[str, Any]:
    keys = ("event_type", "object_id", "track_id", "label", "zone", "line", "direction")
    return {key: getattr(event, key) for key in keys} | {"duration_s": round(event.duration_s, 3)}
