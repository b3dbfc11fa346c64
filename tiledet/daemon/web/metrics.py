"""Prometheus metrics. Most are read from their owners at the time of the scrape."""

from collections.abc import Iterator, Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics import disable_created_metrics
from prometheus_client.registry import Collector

from tiledet.daemon.camera import Camera
from tiledet.daemon.events import Event, EventType
from tiledet.daemon.outputs.mqtt import Mqtt
from tiledet.daemon.outputs.recorder import Recorder
from tiledet.detector import Detector

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
LATENCY_BUCKETS_S = (0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1, 2, 5)
CAMERA_COUNTERS = {
    "frames": "Frames searched.",
    "dropped_frames": "Frames within max_fps that a newer one replaced before their turn.",
    "inferences": "Invokes of the model.",
    "reconnections": "Times that the camera came back.",
}


class Metrics(Collector):
    def __init__(
        self, cameras: Mapping[str, Camera], detector: Detector, mqtt: Mqtt | None, recorder: Recorder | None
    ) -> None:
        self._cameras, self._detector, self._mqtt, self._recorder = cameras, detector, mqtt, recorder
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        self.latency = Histogram(
            "tiledet_latency_seconds",
            "From a frame's capture until its events are handed to the outputs.",
            ["camera"],
            buckets=LATENCY_BUCKETS_S,
            registry=registry,
        )
        self.encoded_frames = Counter(
            "tiledet_encoded_frames", "Live pictures encoded for viewers.", ["camera"], registry=registry
        )
        self._events = Counter(
            "tiledet_events", "Arrivals and departures.", ["camera", "zone", "event_type"], registry=registry
        )
        for name, camera in cameras.items():  # a series that starts at 0 shows its first increase
            self.latency.labels(name)
            self.encoded_frames.labels(name)
            for zone in ("", *camera.config.zones):
                for event_type in get_args(EventType):
                    self._events.labels(name, zone, event_type)

    def count_event(self, event: Event) -> None:
        self._events.labels(event.camera, event.zone or "", event.event_type).inc()

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._of_cameras()
        yield from self._of_devices()
        yield from self._of_outputs()

    def _of_cameras(self) -> list[Metric]:
        counters = {
            key: CounterMetricFamily(f"tiledet_{key}", text, labels=["camera"])
            for key, text in CAMERA_COUNTERS.items()
        }
        up = GaugeMetricFamily("tiledet_camera_up", "0 while the camera is blind.", labels=["camera"])
        objects = GaugeMetricFamily(
            "tiledet_objects", "Objects present. Absent while blind.", labels=["camera", "zone", "label"]
        )
        for name, camera in self._cameras.items():
            view = camera.view
            up.add_metric([name], view is not None)
            for key, total in camera.counters.items():
                counters[key].add_metric([name], total)
            for tally, count in view.counts.items() if view else ():
                if tally.label and not tally.is_group:
                    objects.add_metric([name, tally.zone or "", tally.label], count)
        return [*counters.values(), up, objects]

    def _of_devices(self) -> list[Metric]:
        up = GaugeMetricFamily("tiledet_device_up", "0 while the device cannot run.", labels=["device"])
        restarts = CounterMetricFamily(
            "tiledet_device_restarts", "Times that it was reopened.", labels=["device"]
        )
        for device in self._detector._pool.devices:
            up.add_metric([device.name], device.problem is None)
            restarts.add_metric([device.name], device.restarts)
        return [up, restarts]

    def _of_outputs(self) -> list[Metric]:
        up = GaugeMetricFamily("tiledet_output_up", "0 while MQTT or recording is down.", labels=["output"])
        lost = CounterMetricFamily(
            "tiledet_lost_events", "Events that an output never got.", labels=["output"]
        )
        for name, output in (("mqtt", self._mqtt), ("record", self._recorder)):
            if output:
                up.add_metric([name], output.problem is None)
                lost.add_metric([name], output.lost_events)
        return [up, lost]
