"""A camera's topics: its images go to a feed, and its calibration is kept for the results."""

import logging
import math
import time
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header

from tiledet import Feed, Result, SettingError, SourceError
from tiledet_ros.calibration import Lens, fit_lens
from tiledet_ros.images import to_array
from tiledet_ros.inputs import LARGE_IMAGES, RELIABILITIES, Input
from tiledet_ros.parameters import CameraParameters

log = logging.getLogger(__name__)

_RECENT_S = 3.0  # an unreadable image stays in the diagnostics for a few of their periods


class Camera:
    def __init__(self, node: Node, feed: Feed, parameters: CameraParameters) -> None:
        self.header: Header | None = None  # of the latest image
        self.skipped = 0
        self._feed = feed
        self._unreadable, self._unreadable_at = "", -math.inf
        self._has_warned_of_loss = False

        topic = node.resolve_topic_name("image")
        kinds = (CompressedImage, Image) if topic.endswith("/compressed") else (Image, CompressedImage)
        reliability = RELIABILITIES[parameters.reliability]
        self.images = Input(node, "image", kinds, self._take_image, reliability, parameters.queue_depth)
        self._rectified = "image_rect" in topic if parameters.rectified is None else parameters.rectified

        self._infos: dict[str, CameraInfo] = {}
        self._info_inputs = {name: self._subscribe_info(node, name) for name in _name_infos(node, topic)}

    @property
    def unreadable(self) -> str | None:
        """Why an image was skipped of late."""
        return self._unreadable if time.monotonic() - self._unreadable_at < _RECENT_S else None

    def fit_publishers(self) -> None:
        for each in (self.images, *self._info_inputs.values()):
            each.fit_publishers()

    def find_lens(self, result: Result) -> Lens:
        """Raises `SettingError` if there is no calibration that suits this result's image."""
        for name in self._info_inputs:
            if info := self._infos.get(name):
                size_wh = result.width, result.height
                return fit_lens(info, result.timestamp.frame_id, size_wh, self._rectified)
        expected = next(iter(self._info_inputs.values())).topic
        raise SettingError(f"No calibration has come on {expected}: publish one, or remap camera_info.")

    def _subscribe_info(self, node: Node, name: str) -> Input:
        return Input(node, name, [CameraInfo], lambda info: self._infos.update({name: info}))

    def _take_image(self, image: Any) -> None:
        self.header, stamp = image.header, image.header.stamp
        if not self._has_warned_of_loss and self.images.may_lose(len(image.data)):
            self._has_warned_of_loss = True
            log.warning("%s may come with gaps. %s", self.images.topic, LARGE_IMAGES)
        time_s = stamp.sec + stamp.nanosec / 1e9 or None  # some drivers leave it at zero
        try:
            self._feed.put(to_array(image), image.header, time_s=time_s)
        except SourceError as error:
            self.skipped += 1
            self._unreadable, self._unreadable_at = str(error), time.monotonic()


def _name_infos(node: Node, image_topic: str) -> list[str]:
    """Where to look for the calibration, best first. Drivers publish it beside their images."""
    own = node.resolve_topic_name("camera_info")
    beside = f"{image_topic.removesuffix('/compressed').rpartition('/')[0]}/camera_info"
    is_remapped = own != node.resolve_topic_name("camera_info", only_expand=True)
    return ["camera_info"] if is_remapped or own == beside else [beside, "camera_info"]
