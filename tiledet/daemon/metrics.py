"""Prometheus metrics. Most are read from their owners at the time of the scrape."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics import disable_created_metrics
from prometheus_client.registry import Collector

from tiledet.daemon.cameras.camera import Camera
from tiledet.daemon.events import Event
from tiledet.daemon.outputs.base import Output
from tiledet.detector import Detector

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# Finest round a frame's 0.2 s at the default rate.
LATENCY_BUCKETS_S = (0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1, 2, 5)
CAMERA_COUNTERS = {
    "frames": "Frames searched.",
    "dropped_frames": "Frames within max_fps that were not searched.",
    "inferences": "Invokes of the model.",
    "reconnections": "Times that the camera came back.",
}


class Metrics(Collector):
    def __init__(
        self, cameras: Mapping[str, Camera], detector: Detector, outputs: Mapping[str, Output]
    ) -> None:
        self._cameras, self._detector, self._outputs = cameras, detector, outputs
        self._zones: dict[str, set[str]] = {}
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
        for name in cameras:
            self.add_camera(name)

    def add_camera(self, camera: str) -> None:
        self._zones[camera] = set()
        self.latency.labels(camera)  # a series that starts at 0 shows its first increase
        self.encoded_frames.labels(camera)

    def remove_camera(self, camera: str) -> None:
        self.set_zones(camera, set())
        self.latency.remove(camera)
        self.encoded_frames.remove(camera)

    def set_zones(self, camera: str, zones: set[str]) -> None:
        """A zone that is deleted takes its series along, so that they never pile up."""
        for event_type in ("arrival", "departure"):
            for zone in self._zones[camera] - zones:
                self._events.remove(camera, zone, event_type)
            for zone in zones:
                self._events.labels(camera, zone, event_type)
        self._zones[camera] = zones

    def count_event(self, event: Event) -> None:
        if event.line is None and (zone := event.zone or "") in self._zones.get(event.camera, ()):
            self._events.labels(event.camera, zone, event.event_type).inc()

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._read_cameras()
        yield from self._read_devices()
        yield from self._read_outputs()

    def _read_cameras(self) -> list[Metric]:
        counters = {
            key: CounterMetricFamily(f"tiledet_{key}", text, labels=["camera"])
            for key, text in CAMERA_COUNTERS.items()
        }
        up = GaugeMetricFamily("tiledet_camera_up", "0 while the camera is blind or off.", labels=["camera"])
        enabled = GaugeMetricFamily(
            "tiledet_camera_enabled", "0 while it is switched off.", labels=["camera"]
        )
        resting = GaugeMetricFamily(
            "tiledet_camera_resting",
            "1 while nothing happens, and only key frames are searched.",
            labels=["camera"],
        )
        objects = GaugeMetricFamily(
            "tiledet_objects", "Objects present. Absent while blind.", labels=["camera", "zone", "label"]
        )
        crossings = CounterMetricFamily(
            "tiledet_crossings", "Crossings of a line.", labels=["camera", "line", "direction", "label"]
        )
        for name, camera in self._cameras.items():
            view = camera.view
            up.add_metric([name], view is not None)
            enabled.add_metric([name], camera.state.enabled)
            resting.add_metric([name], view is not None and camera.resting)
            for key, total in camera.pace.counters.items():
                counters[key].add_metric([name], total)
            for tally, count in view.counts.items() if view else ():
                if tally.label and not (tally.is_group or tally.line):
                    objects.add_metric([name, tally.zone or "", tally.label], count)
            for tally, count in camera.relay.count_crossings().items():
                if tally.line and tally.direction and tally.label and not tally.is_group:
                    crossings.add_metric([name, tally.line, tally.direction, tally.label], count)
        return [*counters.values(), up, enabled, resting, objects, crossings]

    def _read_devices(self) -> list[Metric]:
        up = GaugeMetricFamily("tiledet_device_up", "0 while the device cannot run.", labels=["device"])
        restarts = CounterMetricFamily(
            "tiledet_device_restarts", "Times that it was reopened.", labels=["device"]
        )
        for device in self._detector.health:
            up.add_metric([device.name], device.problem is None)
            restarts.add_metric([device.name], device.restarts)
        return [up, restarts]

    def _read_outputs(self) -> list[Metric]:
        up = GaugeMetricFamily("tiledet_output_up", "0 while the output has a problem.", labels=["output"])
        lost = CounterMetricFamily(
            "tiledet_lost_events", "Events that an output never got.", labels=["output"]
        )
        for name, output in self._outputs.items():
            up.add_metric([name], output.problem is None)
            lost.add_metric([name], output.lost_events)
        return [up, lost]
