"""From a result to ROS messages. Each has the image's header, by which a consumer joins them."""

from collections.abc import Iterable

import numpy as np
from geometry_msgs.msg import Point, Pose, PoseArray
from numpy.typing import NDArray
from std_msgs.msg import Header
from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

from tiledet import Detection


def to_detections(
    header: Header, found: Iterable[Detection], positions: NDArray[np.float64]
) -> Detection2DArray:
    """A position of NaN is left at zero, which vision_msgs' users take for unknown."""
    message = Detection2DArray(header=header)
    for each, position in zip(found, np.nan_to_num(positions), strict=True):
        guess = ObjectHypothesisWithPose()
        guess.hypothesis.class_id, guess.hypothesis.score = each.label, each.score
        guess.pose.pose.position = _to_point(position)
        x1, y1, x2, y2 = each.box
        detection = Detection2D(header=header, id=str(each.track_id), results=[guess])
        detection.bbox.center.position.x, detection.bbox.size_x = (x1 + x2) / 2, x2 - x1
        detection.bbox.center.position.y, detection.bbox.size_y = (y1 + y2) / 2, y2 - y1
        message.detections.append(detection)
    return message


def to_poses(header: Header, points: NDArray[np.float64]) -> PoseArray:
    return PoseArray(header=header, poses=[Pose(position=_to_point(point)) for point in points])


def _to_point(xyz: NDArray[np.float64]) -> Point:
    x, y, z = xyz.tolist()
    return Point(x=x, y=y, z=z)
