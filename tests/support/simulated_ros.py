"""Simulated rclpy, geometry_msgs, sensor_msgs and vision_msgs 4: only what examples/ros2_node.py uses.

Like ROS's own, the messages refuse a field that they lack and a value of the wrong type.
"""

import sys
from types import SimpleNamespace


def message(name, **types):
    class Message:
        def __init__(self, **values):
            for field, kind in types.items():
                setattr(self, field, values.pop(field) if field in values else kind())
            assert not values, f"{name} has no {list(values)}"

        def __setattr__(self, field, value):
            assert type(value) is types[field], f"{name}.{field} cannot be {value!r}"
            super().__setattr__(field, value)

    return Message


Time = message("Time", sec=int, nanosec=int)
Header = message("Header", stamp=Time, frame_id=str)
Image = message("Image", header=Header, height=int, width=int, encoding=str, step=int, data=bytes)
CameraInfo = message("CameraInfo", distortion_model=str, d=list, k=list)
RegionOfInterest = message("RegionOfInterest", x_offset=int, y_offset=int, width=int, height=int)
Pose = message("Pose", position=message("Point", x=float, y=float, z=float))
PoseArray = message("PoseArray", header=Header, poses=list)
Pose2D = message("Pose2D", position=message("Point2D", x=float, y=float), theta=float)
BoundingBox2D = message("BoundingBox2D", center=Pose2D, size_x=float, size_y=float)
ObjectHypothesis = message("ObjectHypothesis", class_id=str, score=float)
VISION_MSGS = SimpleNamespace(
    ObjectHypothesisWithPose=message("ObjectHypothesisWithPose", hypothesis=ObjectHypothesis),
    Detection2D=message("Detection2D", header=Header, results=list, bbox=BoundingBox2D, id=str),
    Detection2DArray=message("Detection2DArray", header=Header, detections=list),
)


def install(monkeypatch, spin, **parameters):
    """`spin(node)` plays the executor: it calls `node.receive[topic]` and reads `node.published[topic]`."""

    class Node:
        def __init__(self, name):
            self.published, self.receive, self.qos, self.warnings = {}, {}, {}, []

        def declare_parameter(self, name, default):
            return SimpleNamespace(value=parameters.get(name, default))

        def create_publisher(self, kind, topic, qos):
            return SimpleNamespace(publish=self.published.setdefault(topic, []).append)

        def create_subscription(self, kind, topic, callback, qos):
            self.receive[topic], self.qos[topic] = callback, qos

        def get_logger(self):
            return SimpleNamespace(warning=self.warnings.append)

        def destroy_node(self):
            pass

    modules = {
        "rclpy": SimpleNamespace(init=lambda: None, ok=lambda: True, spin=spin, try_shutdown=lambda: None),
        "rclpy.executors": SimpleNamespace(ExternalShutdownException=type("Shutdown", (Exception,), {})),
        "rclpy.node": SimpleNamespace(Node=Node),
        "rclpy.qos": SimpleNamespace(
            QoSProfile=SimpleNamespace, ReliabilityPolicy=SimpleNamespace(BEST_EFFORT=2)
        ),
        "geometry_msgs.msg": SimpleNamespace(Pose=Pose, PoseArray=PoseArray),
        "sensor_msgs.msg": SimpleNamespace(
            Image=Image, CameraInfo=CameraInfo, RegionOfInterest=RegionOfInterest
        ),
        "vision_msgs.msg": VISION_MSGS,
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
