"""A ROS 2 node that finds objects in a camera's images, and says in which direction each lies.

    python examples/ros2_node.py --ros-args -r image:=/camera/image_raw -p model:=model.tflite

In:  image (Image); camera_info (CameraInfo); look_at (RegionOfInterest, where a width of 0 means none).
Out: detections (Detection2DArray), with the image's own header; and, once camera_info has come,
     directions (PoseArray): for each detection, the point 1 m towards it in the camera's optical frame.

Written for vision_msgs 4 (Humble and later). It has run only against simulated ROS modules.
"""

import math
from contextlib import suppress

import numpy as np
import rclpy
from geometry_msgs.msg import Pose, PoseArray
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, Image, RegionOfInterest
from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

from tiledet import Detector, SettingError

# For each encoding, the bytes in a pixel and which of them are blue, green and red.
LAYOUTS = {
    "bgr8": (3, slice(0, 3)),
    "bgra8": (4, slice(0, 3)),
    "rgb8": (3, slice(2, None, -1)),
    "rgba8": (4, slice(2, None, -1)),
    "mono8": (1, slice(0, 1)),
}


def to_array(image):
    if image.encoding not in LAYOUTS:
        raise ValueError(f"Cannot read {image.encoding} images. Have the camera send {' or '.join(LAYOUTS)}.")
    depth, channels = LAYOUTS[image.encoding]
    rows = np.frombuffer(image.data, np.uint8).reshape(image.height, image.step)  # rows may be padded
    return rows[:, : image.width * depth].reshape(image.height, image.width, depth)[..., channels]


def to_detections(result):
    header = result.timestamp  # what was put with the image, so consumers can pair boxes with depth or pose
    message = Detection2DArray(header=header)
    for found in result:
        x1, y1, x2, y2 = found.box
        detection = Detection2D(header=header, id=str(found.track_id))
        detection.bbox.center.position.x, detection.bbox.size_x = (x1 + x2) / 2, x2 - x1
        detection.bbox.center.position.y, detection.bbox.size_y = (y1 + y2) / 2, y2 - y1
        guess = ObjectHypothesisWithPose()
        guess.hypothesis.class_id, guess.hypothesis.score = found.label, found.score
        detection.results.append(guess)
        message.detections.append(detection)
    return message


def to_directions(result, info):
    message = PoseArray(header=result.timestamp)
    for azimuth, elevation in result.bearings(info.k, info.d):
        pose = Pose()  # in an optical frame, x is to the right, y is down and z is ahead
        pose.position.x = -math.sin(azimuth) * math.cos(elevation)
        pose.position.y = -math.sin(elevation)
        pose.position.z = math.cos(azimuth) * math.cos(elevation)
        message.poses.append(pose)
    return message


class DetectorNode(Node):
    def __init__(self):
        super().__init__("tiledet")
        self.info = None
        self.detections = self.create_publisher(Detection2DArray, "detections", 10)
        self.directions = self.create_publisher(PoseArray, "directions", 10)
        self.detector = Detector(self.declare_parameter("model", "").value or None)
        self.feed = self.detector.feed(on_result=self.publish)
        newest_only = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)  # or lag builds up
        self.create_subscription(Image, "image", self.on_image, newest_only)
        self.create_subscription(CameraInfo, "camera_info", self.on_info, newest_only)
        self.create_subscription(RegionOfInterest, "look_at", self.on_look_at, 1)

    def on_image(self, image):
        self.feed.put(to_array(image), timestamp=image.header)

    def on_info(self, info):
        # A camera that is not calibrated sends zeros, and a fisheye's coefficients are of another model.
        self.info = info if info.k[0] and info.distortion_model != "equidistant" else None

    def on_look_at(self, region):
        left, top = region.x_offset, region.y_offset
        try:
            self.feed.look_at((left, top, left + region.width, top + region.height) if region.width else None)
        except SettingError as error:
            self.get_logger().warning(str(error))

    def publish(self, result):
        if rclpy.ok():
            self.detections.publish(to_detections(result))
            if info := self.info:
                self.directions.publish(to_directions(result, info))


def main():
    rclpy.init()
    node = DetectorNode()
    with node.detector, suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(node)
    node.destroy_node()
    rclpy.try_shutdown()


if __name__ == "__main__":
    main()
