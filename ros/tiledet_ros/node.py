"""The node's work: images and orders go to a feed, and each result is published."""

import logging
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseArray
from numpy.typing import NDArray
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from sensor_msgs.msg import RegionOfInterest
from std_msgs.msg import String
from vision_msgs.msg import Detection2DArray

from tiledet import Detector, Result, SettingError, TiledetError
from tiledet_ros.calibration import find_directions, find_positions
from tiledet_ros.camera import Camera
from tiledet_ros.diagnostics import Diagnostics
from tiledet_ros.messages import to_detections, to_poses
from tiledet_ros.parameters import CameraParameters

log = logging.getLogger(__name__)

_FIT_S = 0.1  # a new publisher with other terms is heard after this long at most
_DIAGNOSTICS_S = 1.0  # as is usual in ROS
_RESULTS_QUEUED = 10


class DetectorNode:
    """Results are published from the feed's thread, so that they never wait for the next image's decoding."""

    def __init__(
        self, node: Node, detector: Detector, of_feed: dict[str, Any], camera: CameraParameters
    ) -> None:
        self._height_m, self._pitch = camera.camera_height_m, camera.camera_pitch
        self._followed: int | None = None
        self._sees_target = False
        self._lens_problem: str | None = None

        self._detections = node.create_publisher(Detection2DArray, "detections", _RESULTS_QUEUED)
        self._target = node.create_publisher(Detection2DArray, "target", _RESULTS_QUEUED)
        self._directions = node.create_publisher(PoseArray, "directions", _RESULTS_QUEUED)
        self._target_direction = node.create_publisher(PoseArray, "target_direction", _RESULTS_QUEUED)

        self._feed = detector.feed(self._publish, **of_feed)
        self._camera = Camera(node, self._feed, camera)
        node.create_subscription(String, "follow", self._follow, 1)
        node.create_subscription(RegionOfInterest, "look_at", self._look_at, 1)
        self._diagnostics = Diagnostics(node, self._feed, self._camera, detector.devices)
        steady = Clock(clock_type=ClockType.STEADY_TIME)  # a simulation's clock may stand still
        node.create_timer(_FIT_S, self._camera.fit_publishers, clock=steady)
        node.create_timer(_DIAGNOSTICS_S, self._report, clock=steady)
        model, devices = detector.model_path.name, ", ".join(detector.devices)
        log.info("Running %s on %s, for %s.", model, devices, self._camera.images.topic)

    def _report(self) -> None:
        state = "in view" if self._sees_target else "lost"
        target = "none" if self._followed is None else f"{self._followed}, {state}"
        self._diagnostics.publish(self._lens_problem, target)
        if failure := self._feed.status.failure:
            raise TiledetError(f"The node ends, so that it can be restarted. {failure}")

    def _follow(self, order: String) -> None:
        try:
            self._followed = int(order.data) if order.data else None
        except ValueError:
            log.warning("Cannot follow %r: send a detection's id, or an empty string to stop.", order.data)
        else:
            self._feed.follow(self._followed)

    def _look_at(self, region: RegionOfInterest) -> None:
        left, top = region.x_offset, region.y_offset
        try:
            self._feed.look_at(
                (left, top, left + region.width, top + region.height) if region.width else None
            )
        except SettingError as error:
            log.warning("%s", error)

    def _publish(self, result: Result) -> None:
        header, found = result.timestamp, list(result)
        directions, positions = self._locate(result)
        target = [index for index, each in enumerate(found) if each == result.target]
        self._sees_target = bool(target)
        self._target.publish(to_detections(header, [found[index] for index in target], positions[target]))
        self._detections.publish(to_detections(header, found, positions))
        if directions is not None:
            self._target_direction.publish(to_poses(header, directions[target]))
            self._directions.publish(to_poses(header, directions))

    def _locate(self, result: Result) -> tuple[NDArray[np.float64] | None, NDArray[np.float64]]:
        """Each object's direction and position, as far as they can be known."""
        directions, positions = None, np.full((len(result), 3), np.nan)
        try:
            lens = self._camera.find_lens(result)
            directions = find_directions(result, lens)
            if self._height_m:
                positions = find_positions(result, lens, self._height_m, self._pitch)
            self._lens_problem = None
        except SettingError as error:
            self._lens_problem = f"There are no directions. {error}"
        return directions, positions
