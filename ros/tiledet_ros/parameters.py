"""The node's parameters. They are read once, so ROS refuses to set them later."""

import difflib
import logging
import math
from dataclasses import dataclass
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node

from tiledet import SettingError
from tiledet_ros.inputs import RELIABILITIES

log = logging.getLogger(__name__)

OF_DETECTOR = {
    "model": "A model file or a catalogue name",
    "labels": "A label file, for a model that does not hold its own",
    "anchors": "For Darknet-style grids",
    "input_range": "The values that the model takes for black and white",
    "device": "auto, cpu, openvino, edgetpu, or Corals such as usb:0,pci",
    "threads": "The most CPU interpreters to run at once",
    "classes": "The labels to keep",
    "threshold": "The least score, as in 0.3 or 0.3,person=0.5",
    "min_size": "Of an object's longer side, in pixels",
    "max_size": "Of an object's longer side, in pixels",
    "min_object": "The smallest object to find, in pixels, from which the tiles are planned",
    "tile": "Tile sizes in pixels, or none",
    "overlap": "Of neighbouring tiles, in pixels or as in 20%",
    "merge": "seam, nms, soft-nms or wbf",
    "confirm": "Report an object only once there is evidence that it is real",
}
OF_FEED = {
    "budget": "The most inferences a frame",
    "every_tile": "Search every tile of every frame",
    "sweep_s": "The longest that any part of the picture goes unseen",
    "max_fps": "The most frames a second to search",
    "movers": "With a fixed camera, also report what travels but cannot be named",
    "low_latency": "One frame under way at a time",
}
OF_CAMERA = {
    "reliability": "Of the images: auto (as the camera offers), reliable or best_effort",
    "queue_depth": "How many images may wait. Each adds lag",
    "rectified": "Whether the images are rectified. By default, whether their topic's name holds image_rect",
    "camera_height_m": "Above level ground. With it, each detection gets a position",
    "camera_pitch": "In radians, positive when the camera looks down",
}
_OF_ROS = ("use_sim_time", "start_type_description_service")
_STEEPEST = math.pi / 2 + 0.001  # 1.571 is straight down too


@dataclass(frozen=True)
class CameraParameters:
    reliability: str = "auto"
    queue_depth: int = 1
    rectified: bool | None = None
    camera_height_m: float | None = None
    camera_pitch: float = 0.0

    def __post_init__(self) -> None:
        depth, height_m, pitch = self.queue_depth, self.camera_height_m, self.camera_pitch
        self._check("reliability", self.reliability in [*RELIABILITIES], "auto, reliable or best_effort")
        self._check("queue_depth", type(depth) is int and depth > 0, "a whole number, 1 or more")
        self._check("rectified", self.rectified in (None, True, False), "true or false")
        self._check("camera_height_m", height_m is None or _is_between(0, height_m, math.inf), "above 0")
        self._check("camera_pitch", _is_between(-_STEEPEST, pitch, _STEEPEST), "radians, from -1.57 to 1.57")

    def _check(self, name: str, is_right: bool, expected: str) -> None:
        if not is_right:
            raise SettingError(f"The parameter {name} must be {expected}, not {getattr(self, name)!r}.")


def read_parameters(node: Node) -> tuple[dict[str, Any], dict[str, Any], CameraParameters]:
    """Those of the detector, the feed and the camera. The node must have declared all that it was given."""
    known = OF_DETECTOR | OF_FEED | OF_CAMERA
    for name in node.get_parameters_by_prefix(""):
        if name in known:
            node.undeclare_parameter(name)  # to declare it with its description
        elif name not in _OF_ROS:
            # Not an error: a file's `/**` section also reaches this node with other nodes' parameters.
            advice = "".join(f" Did you mean {other}?" for other in difflib.get_close_matches(name, known, 1))
            log.warning("There is no parameter %s, so it is ignored.%s", name, advice)
    of_detector, of_feed, of_camera = (_declare(node, each) for each in (OF_DETECTOR, OF_FEED, OF_CAMERA))
    if isinstance(classes := of_detector.get("classes"), str):
        of_detector["classes"] = [name.strip() for name in classes.split(",")]
    return of_detector, {"low_latency": True} | of_feed, CameraParameters(**of_camera)


def _declare(node: Node, descriptions: dict[str, str]) -> dict[str, Any]:
    """The values that were given. Typing is dynamic, or `max_fps:=5` would be refused for not being 5.0."""
    values = {}
    for name, description in descriptions.items():
        descriptor = ParameterDescriptor(description=description, read_only=True, dynamic_typing=True)
        values[name] = node.declare_parameter(name, None, descriptor).value
    return {name: value for name, value in values.items() if value not in (None, "")}


def _is_between(low: float, value: Any, high: float) -> bool:
    return type(value) in (int, float) and low < value < high
