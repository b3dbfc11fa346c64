"""Subscriptions that fit their publishers, since ROS delivers nothing between two that disagree."""

from collections.abc import Callable, Sequence
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import SubscriptionEventCallbacks  # its own module was renamed after Humble
from rclpy.utilities import get_rmw_implementation_identifier

RELIABILITIES = {
    "auto": None,
    "reliable": ReliabilityPolicy.RELIABLE,
    "best_effort": ReliabilityPolicy.BEST_EFFORT,
}

LARGE_IMAGES = (
    "Best effort loses large images: make the camera and this node reliable, use the compressed topic, or "
    "under Fast DDS start the camera with tiledet_ros's config/large_images.xml as its profiles file."
)
_START_CAMERA = "start the camera, with the same ROS_DOMAIN_ID as this node"
_FAST_DDS_SEGMENT_BYTES = 512 * 1024  # of shared memory, by default


class Input:
    """One topic, which may carry any of `kinds`. `reliability` of None follows the publishers."""

    def __init__(
        self,
        node: Node,
        name: str,
        kinds: Sequence[type],
        callback: Callable[[Any], None],
        reliability: ReliabilityPolicy | None = None,
        depth: int = 1,
    ) -> None:
        self.topic: str = node.resolve_topic_name(name)
        self._node, self._name, self._callback = node, name, callback
        self._kinds = {f"{kind.__module__.partition('.')[0]}/msg/{kind.__name__}": kind for kind in kinds}
        self._reliability, self._depth = reliability, depth
        # Even before a publisher shows: a discovery server tells only of the topics that a node has.
        self._subscribe(kinds[0], ReliabilityPolicy.RELIABLE, DurabilityPolicy.VOLATILE)

    @property
    def is_best_effort(self) -> bool:
        return self._subscription.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT

    def may_lose(self, size_bytes: int) -> bool:
        """Whether the middleware, at its defaults, loses most messages of this size."""
        is_large = size_bytes > _FAST_DDS_SEGMENT_BYTES
        return is_large and self.is_best_effort and "fastrtps" in get_rmw_implementation_identifier()

    def fit_publishers(self) -> None:
        """Subscribe anew if they have another type, or offer another quality of service."""
        publishers = [each for each in self._list_publishers() if each.topic_type in self._kinds]
        if not publishers:
            return
        offers = [each.qos_profile for each in publishers]
        reliable = all(offer.reliability == ReliabilityPolicy.RELIABLE for offer in offers)
        latched = reliable and all(offer.durability == DurabilityPolicy.TRANSIENT_LOCAL for offer in offers)
        terms = (
            self._kinds[min(each.topic_type for each in publishers)],
            ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
            DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
        )
        if terms != self._terms:
            self._node.destroy_subscription(self._subscription)
            self._subscribe(*terms)

    def explain_silence(self) -> str:
        publishers = self._list_publishers()
        fitting = [each for each in publishers if each.topic_type in self._kinds]
        if not publishers:
            others = [
                topic
                for topic, types in self._node.get_topic_names_and_types()
                if self._kinds.keys() & types and self._node.count_publishers(topic)
            ]
            remedy = f"remap {self._name} to {' or '.join(sorted(others))}"
            return f"Nothing publishes {self.topic}: {remedy if others else _START_CAMERA}."
        if not fitting:
            return f"{self.topic} carries {publishers[0].topic_type}: remap it to {' or '.join(self._kinds)}."
        if self.is_best_effort:
            return f"Nothing arrives on {self.topic}. The camera may have stopped. {LARGE_IMAGES}"
        if all(each.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT for each in fitting):
            return (
                f"{self.topic} is sent best effort, and this node asks for reliable: set reliability to auto."
            )
        return f"Nothing arrives on {self.topic}: check its publisher, {fitting[0].node_name}."

    def _list_publishers(self) -> list[Any]:
        return self._node.get_publishers_info_by_topic(self._name)

    def _subscribe(self, kind: type, reliability: ReliabilityPolicy, durability: DurabilityPolicy) -> None:
        self._terms = kind, reliability, durability
        qos = QoSProfile(
            depth=self._depth, reliability=self._reliability or reliability, durability=durability
        )
        # The default callbacks would warn of a mismatch that `fit_publishers` is about to mend.
        quiet = SubscriptionEventCallbacks(use_default_callbacks=False)
        self._subscription = self._node.create_subscription(
            kind, self._name, self._callback, qos, event_callbacks=quiet
        )
