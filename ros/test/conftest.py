"""These tests need ROS 2, and the package built and sourced. `.ci/ros` sees to both."""

import array
import itertools
import os
import subprocess
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np
import pytest
import rclpy
from ament_index_python import get_package_prefix
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseArray
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection2DArray

ROOT = Path(__file__).parents[2]
PREFIX = Path(get_package_prefix("tiledet_ros"))
PROGRAM = PREFIX / "lib/tiledet_ros/detector"
PERSON = cv2.resize(cv2.imread(str(ROOT / "docs/sample.jpg"))[:376, 866:1208], (160, 176))

os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
_numbers = itertools.count()


def draw_person(left=80, width=320, height=320):
    """The sample's photographer on grey, with the middle of his box at about `left` + 55, 238."""
    pixels = np.full((height, width, 3), 150, np.uint8)
    pixels[140:316, left : left + 160] = PERSON
    return pixels


def to_image(pixels, encoding="bgr8", **fields):
    sizes = {"height": len(pixels), "width": pixels.shape[1], "step": pixels[0].nbytes}
    return Image(encoding=encoding, data=array.array("B", pixels.tobytes()), **sizes | fields)


class Robot:
    """The installed node in a process and a namespace of its own, and a node that talks to it."""

    def __init__(self, stack, log, arguments):
        self.namespace = f"/robot{next(_numbers)}"
        self.heard, self._log, self._stamps = defaultdict(list), log, itertools.count(1)
        self.node = rclpy.create_node("tester", namespace=self.namespace)
        stack.callback(self.node.destroy_node)
        for topic, kind in {
            "detections": Detection2DArray,
            "target": Detection2DArray,
            "directions": PoseArray,
            "target_direction": PoseArray,
            "diagnostics": DiagnosticArray,
        }.items():
            self.node.create_subscription(kind, topic, self.heard[topic].append, 100)
        own = f"-r __ns:={self.namespace} -r /diagnostics:=diagnostics -p device:=cpu -p threads:=1"
        command = [PROGRAM, "--ros-args", *own.split(), *arguments]
        self.process = stack.enter_context(
            subprocess.Popen(command, stderr=stack.enter_context(log.open("w")))
        )
        stack.callback(self.process.kill)

    @property
    def log(self):
        return self._log.read_text()

    @property
    def status(self):
        """The latest diagnostics."""
        return self.until(lambda: self.heard["diagnostics"])[-1].status[0]

    def read(self, key):
        return next(each.value for each in self.status.values if each.key == key)

    def until(self, condition, meanwhile=lambda: None):
        """The first true value of `condition()`."""
        deadline = time.monotonic() + 120
        while not (value := condition()):
            assert self.process.returncode is None and time.monotonic() < deadline, self.log
            self.process.poll()
            meanwhile()
            pause_ends = time.monotonic() + 0.1
            while (left_s := pause_ends - time.monotonic()) > 0:
                rclpy.spin_once(self.node, timeout_sec=left_s)
        return value

    def stamp(self, image):
        """As a camera of ten frames a second does."""
        image.header.frame_id = "camera_optical"
        image.header.stamp.sec, tenths = divmod(next(self._stamps), 10)
        image.header.stamp.nanosec = tenths * 100_000_000 + 1
        return image


@pytest.fixture(scope="session")
def ros():
    rclpy.init()
    yield
    rclpy.shutdown()


@pytest.fixture
def start(ros, tmp_path):
    with ExitStack() as stack:
        yield lambda arguments="": Robot(stack, tmp_path / "log", arguments.split())
