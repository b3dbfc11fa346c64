"""`ros2 run tiledet_ros detector`"""

import logging
import signal
import threading

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from tiledet import Detector, TiledetError
from tiledet_ros.node import DetectorNode
from tiledet_ros.parameters import read_parameters


class _ToRos(logging.Handler):
    def __init__(self, node: Node) -> None:
        super().__init__()
        self._logger = node.get_logger()

    def emit(self, record: logging.LogRecord) -> None:
        # rclpy allows one severity for each line of code.
        if record.levelno >= logging.ERROR:
            self._logger.error(record.getMessage())
        elif record.levelno >= logging.WARNING:
            self._logger.warning(record.getMessage())
        else:
            self._logger.info(record.getMessage())


def main() -> int:
    # rclpy's own handlers would shut ROS down while the feed's thread still publishes.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    node = Node("tiledet", automatically_declare_parameters_from_overrides=True)
    logging.basicConfig(level=logging.INFO, handlers=[_ToRos(node)])
    try:
        of_detector, of_feed, camera = read_parameters(node)
        with Detector(**of_detector) as detector:
            DetectorNode(node, detector, of_feed, camera)
            _spin_until_signalled(node)
    except TiledetError as error:
        logging.error("%s", error)
        return 1
    finally:
        node.destroy_node()
        rclpy.shutdown()
    return 0


def _spin_until_signalled(node: Node) -> None:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    while not stop.is_set():
        executor.spin_once()  # the node's timers bound each wait
