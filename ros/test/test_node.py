"""The installed program, over the real middleware."""

import array
import itertools
import re
import signal
import subprocess
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from conftest import PREFIX, PROGRAM, ROOT, draw_person, to_image
from diagnostic_msgs.msg import DiagnosticStatus
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, RegionOfInterest
from std_msgs.msg import String

from tiledet_ros import parameters

SHARE = PREFIX / "share/tiledet_ros"
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def film(robot, publisher, encode=to_image):
    """A function that sends the next frame of a person who steps to and fro."""
    lefts = itertools.cycle([76, 80, 84, 80])
    return lambda: publisher.publish(robot.stamp(encode(draw_person(next(lefts)))))


def newest(messages, field):
    return messages[-1] if messages and getattr(messages[-1], field) else None


def joined(robot, topic, header):
    return robot.until(lambda: [each for each in robot.heard[topic] if each.header == header])[0]


def test_a_person_is_found_located_and_followed(start):
    robot = start("-r image:=front/image_raw -p classes:=[person] -p camera_height_m:=1")
    show = film(robot, camera := robot.node.create_publisher(Image, "front/image_raw", 1))
    robot.until(lambda: f"No calibration has come on {robot.namespace}/front/camera_info" in robot.log, show)
    assert not robot.heard["directions"]

    # Sent once, beside the images, and for twice their size.
    info = CameraInfo(width=640, height=640, k=[400.0, 0.0, 320.5, 0.0, 400.0, 320.5, 0.0, 0.0, 1.0])
    robot.node.create_publisher(CameraInfo, "front/camera_info", LATCHED).publish(info)
    directions = robot.until(lambda: newest(robot.heard["directions"], "poses"), show)
    person = joined(robot, "detections", directions.header).detections[0]
    assert person.header == directions.header and person.header.frame_id == "camera_optical"
    assert person.header.stamp.nanosec % 100_000_000 == 1
    assert person.results[0].hypothesis.class_id == "person"
    x, y, height = person.bbox.center.position.x, person.bbox.center.position.y, person.bbox.size_y
    assert (x, y, person.bbox.size_x, height) == pytest.approx((133, 238, 106, 152), abs=30)
    towards, feet = directions.poses[0].position, person.results[0].pose.pose.position
    assert (towards.x / towards.z, towards.y / towards.z) == pytest.approx(((x - 160) / 200, (y - 160) / 200))
    assert (feet.y, feet.z) == pytest.approx((1, 200 / (y + height / 2 - 160)))
    assert not joined(robot, "target", directions.header).detections

    orders = robot.node.create_publisher(String, "follow", 1)
    robot.until(orders.get_subscription_count, show)
    orders.publish(String(data=person.id))
    target = robot.until(lambda: newest(robot.heard["target"], "detections"), show)
    assert [each.id for each in target.detections] == [person.id]
    assert len(joined(robot, "target_direction", target.header).poses) == 1
    robot.until(
        lambda: (robot.read("target"), robot.status.level) == (f"{person.id}, in view", DiagnosticStatus.OK),
        show,
    )
    assert robot.heard["diagnostics"][-1].header.frame_id == "camera_optical"

    empty = to_image(np.full((320, 320, 3), 150, np.uint8))
    robot.until(lambda: robot.read("target").endswith("lost"), lambda: camera.publish(robot.stamp(empty)))
    robot.until(lambda: not robot.heard["target"][-1].detections)
    orders.publish(String(data="the tall one"))
    robot.until(lambda: "Cannot follow 'the tall one'" in robot.log)
    orders.publish(String())
    robot.until(lambda: robot.read("target") == "none")

    regions = robot.node.create_publisher(RegionOfInterest, "look_at", 1)
    outside = RegionOfInterest(x_offset=400, width=10, height=10)
    robot.until(lambda: "outside the frame" in robot.log, lambda: regions.publish(outside))

    robot.process.send_signal(signal.SIGINT)
    assert robot.process.wait(60) == 0 and "Traceback" not in robot.log


def test_every_1080p_frame_arrives_and_the_budget_holds(start):
    robot = start("-p budget:=1")
    camera = robot.node.create_publisher(Image, "image", 1)
    robot.until(lambda: camera.get_subscription_count() and robot.node.count_publishers("detections"))
    robot.until(lambda: robot.status)
    for left in range(0, 50, 10):
        camera.publish(image := robot.stamp(to_image(draw_person(left, 1920, 1080))))
        joined(robot, "detections", image.header)
    robot.until(lambda: robot.read("frames") == "5")
    assert 0 < int(robot.read("inferences")) <= 5

    client = robot.node.create_client(SetParameters, "tiledet/set_parameters")
    robot.until(client.service_is_ready)
    answer = client.call_async(
        SetParameters.Request(parameters=[Parameter("budget", value=2).to_parameter_msg()])
    )
    robot.until(answer.done)
    assert "read-only" in answer.result().results[0].reason

    robot.process.terminate()
    assert robot.process.wait(60) == 0 and "Traceback" not in robot.log


def test_it_says_why_nothing_arrives_and_takes_whatever_camera_comes(start):
    robot = start("-p bugdet:=1")

    def says(words, meanwhile=lambda: None):
        robot.until(lambda: words in robot.status.message and words in robot.log, meanwhile)
        return robot.status.level

    def works(show):
        robot.heard["detections"].clear()
        robot.until(lambda: robot.heard["detections"] and robot.status.level != DiagnosticStatus.ERROR, show)

    def replace(publisher, kind, qos):
        robot.node.destroy_publisher(publisher)
        return robot.node.create_publisher(kind, "image", qos)

    assert says(f"Nothing publishes {robot.namespace}/image: start the camera") == DiagnosticStatus.ERROR
    assert "There is no parameter bugdet, so it is ignored. Did you mean budget?" in robot.log
    camera = robot.node.create_publisher(Image, "elsewhere", 1)
    says(f"remap image to {robot.namespace}/elsewhere")
    camera = replace(camera, String, 1)
    says("carries std_msgs/msg/String")

    camera = replace(camera, Image, 1)
    says("check its publisher, tester")
    says("an empty image", lambda: camera.publish(Image()))
    says("Cannot read the encoding 'hsv8'", film(robot, camera, lambda pixels: to_image(pixels, "hsv8")))
    works(film(robot, camera, lambda pixels: to_image(pixels[..., :2], "yuv422_yuy2")))

    def to_jpeg(pixels):
        return CompressedImage(
            format="jpeg", data=array.array("B", cv2.imencode(".jpg", pixels)[1].tobytes())
        )

    camera = replace(camera, CompressedImage, qos_profile_sensor_data)
    assert says("large_images.xml") == DiagnosticStatus.ERROR
    works(film(robot, camera, to_jpeg))
    assert robot.read("reliability") == "best_effort"


def test_a_reliability_that_the_camera_does_not_offer_is_named(start):
    robot = start("-p reliability:=reliable")
    robot.node.create_publisher(Image, "image", qos_profile_sensor_data)
    robot.until(lambda: "is sent best effort, and this node asks for reliable" in robot.status.message)


def test_a_feed_that_fails_ends_the_node(start):
    robot = start("-p tile:=16 -p overlap:=90%")
    show = film(robot, robot.node.create_publisher(Image, "image", 1))
    robot.until(lambda: robot.process.poll() is not None, show)
    assert robot.process.returncode == 1 and "tiles" in robot.log and "Traceback" not in robot.log


@pytest.mark.parametrize(
    ("parameter", "cause"),
    [("budget:=0", "budget must be"), ("camera_pitch:=20", "radians"), ("reliability:=yes", "best_effort")],
)
def test_a_wrong_parameter_stops_it_with_one_line(parameter, cause):
    command = [PROGRAM, "--ros-args", "-p", "device:=cpu", "-p", parameter]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and cause in done.stderr and len(done.stderr.splitlines()) == 1


def test_the_launch_file_names_what_is_installed(start):
    """ROS's launch has no wheel, so this gives the node the arguments that it would."""
    launch = ElementTree.parse(SHARE / "launch/detector.launch.xml")
    defaults = {each.get("name"): each.get("default") for each in launch.iter("arg")}
    assert set(re.findall(r"\$\(var (\w+)\)", ElementTree.tostring(launch.getroot(), "unicode"))) == set(
        defaults
    )
    assert "{pkg}/{exec}".format(**launch.find("node").attrib) == str(PROGRAM.relative_to(PREFIX / "lib"))
    file = defaults["params_file"].replace("$(find-pkg-share tiledet_ros)", str(SHARE))
    robot = start(f"--params-file {file} -r image:=front/image_raw/compressed -r camera_info:=lens")
    camera = robot.node.create_publisher(CompressedImage, "front/image_raw/compressed", 1)
    png = CompressedImage(
        format="png", data=array.array("B", cv2.imencode(".png", draw_person())[1].tobytes())
    )
    robot.until(lambda: f"has come on {robot.namespace}/lens" in robot.log, lambda: camera.publish(png))
    assert "no parameter" not in robot.log


def test_every_parameter_is_in_the_manual():
    manual = (ROOT / "docs/ros.md").read_text()
    names = parameters.OF_DETECTOR | parameters.OF_FEED | parameters.OF_CAMERA
    assert not [name for name in names if f"`{name}`" not in manual]
