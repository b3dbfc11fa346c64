"""How the node is doing: on /diagnostics, and in the log when that changes."""

import logging
import time
from collections.abc import Sequence

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node
from std_msgs.msg import Header

from tiledet import Feed
from tiledet_ros.camera import Camera

log = logging.getLogger(__name__)

_FORGET_S = 10.0  # or a camera that stutters would fill the log


class Diagnostics:
    def __init__(self, node: Node, feed: Feed, camera: Camera, devices: Sequence[str]) -> None:
        self._node, self._feed, self._camera, self._devices = node, feed, camera, ", ".join(devices)
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 1)
        self._seen_at: dict[str, float] = {}  # of each recent problem
        self._frames, self._counted_at = 0, time.monotonic()

    def publish(self, lens_problem: str | None, target: str) -> None:
        status, camera, now_s = self._feed.status, self._camera, time.monotonic()
        blindness = status.problem
        if status.source_problem:  # the feed knows only that nothing was put
            blindness = camera.unreadable or camera.images.explain_silence()
        problems = list(dict.fromkeys(filter(None, [blindness, camera.unreadable, lens_problem])))
        self._log_changes(problems, now_s)

        values = {
            "image topic": camera.images.topic,
            "reliability": "best_effort" if camera.images.is_best_effort else "reliable",
            "frames": status.frames,
            "frames a second": round((status.frames - self._frames) / (now_s - self._counted_at), 1),
            "inferences": status.inferences,
            "dropped frames": status.dropped_frames,
            "unreadable images": camera.skipped,
            "device restarts": status.device_restarts,
            "target": target,
        }
        self._frames, self._counted_at = status.frames, now_s
        level = DiagnosticStatus.WARN if problems else DiagnosticStatus.OK
        report = DiagnosticStatus(
            level=DiagnosticStatus.ERROR if blindness else level,
            name=self._node.get_fully_qualified_name().lstrip("/"),
            hardware_id=self._devices,
            message=" ".join(problems) or ("Detecting." if status.frames else "Waiting for the first image."),
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
        header = camera.header or Header(stamp=self._node.get_clock().now().to_msg())
        self._publisher.publish(DiagnosticArray(header=header, status=[report]))

    def _log_changes(self, problems: list[str], now_s: float) -> None:
        """A problem is logged again only after it has stayed away for a while."""
        for problem in problems:
            if problem not in self._seen_at:
                log.warning("%s", problem)
            self._seen_at[problem] = now_s
        recent = {problem: at for problem, at in self._seen_at.items() if now_s - at < _FORGET_S}
        if self._seen_at and not recent:
            log.info("All has been well for %g s.", _FORGET_S)
        self._seen_at = recent
