"""Prometheus metrics. Most are read from their owners at the time of the scrape."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import product

from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics import disable_created_metrics
from prometheus_client.registry import Collector

from tiledet.daemon.cameras.camera import Camera
from tiledet.daemon.outputs.base import Output
from tiledet.detector import Detector

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# Finest round a frame's 0.2 s at the default rate.
LATENCY_BUCKETS_S = (0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1, 2, 5)
# Each has its labels and its help.
SCRAPED = {
    "frames_total": ("camera", "Frames searched."),
    "dropped_frames_total": ("camera", "Frames within max_fps that were not searched."),
    "inferences_total": ("camera", "Invokes of the model."),
    "reconnections_total": ("camera", "Times that the camera came back."),
    "encoded_frames_total": ("camera", "Live pictures encoded for viewers."),
    "camera_up": ("camera", "0 while the camera is blind or off."),
    "camera_enabled": ("camera", "0 while it is switched off."),
    "camera_resting": ("camera", "1 while nothing happens, and only key frames are searched."),
    "objects": ("camera zone label", "Objects present. Absent while blind."),
    "events_total": ("camera zone event_type", "Arrivals and departures."),
    "crossings_total": ("camera line direction label", "Crossings of a line."),
    "device_up": ("device", "0 while the device cannot run."),
    "device_restarts_total": ("device", "Times that it was reopened."),
    "output_up": ("output", "0 while the output has a problem."),
    "lost_events_total": ("output", "Events that an output never got."),
}


class Metrics(Collector):
    def __init__(
        self,
        get_cameras: Callable[[], Mapping[str, Camera]],
        detector: Detector,
        outputs: Mapping[str, Output],
    ) -> None:
        self._get_cameras, self._detector, self._outputs = get_cameras, detector, outputs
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

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterable[Metric]:
        families = {
            name: (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
                f"tiledet_{name}", text, labels=labels.split()
            )
            for name, (labels, text) in SCRAPED.items()
        }
        for name, labels, value in self._list_samples():
            families[name].add_metric(labels, value)
        return families.values()

    def _list_samples(self) -> Iterator[tuple[str, list[str], float]]:
        for name, camera in self._get_cameras().items():
            view = camera.view
            yield "camera_up", [name], view is not None
            yield "camera_enabled", [name], camera.state.enabled
            yield "camera_resting", [name], view is not None and camera.resting
            for key, total in camera.pace.counters.items():
                yield f"{key}_total", [name], total
            yield "encoded_frames_total", [name], camera.encoded_frames
            for zone, kind in product([None, *camera.shapes["zones"]], ("arrival", "departure")):
                yield "events_total", [name, zone or "", kind], camera.relay.event_counts[zone, kind]
            for tally, count in view.counts.items() if view else ():
                if tally.label and not (tally.is_group or tally.line):
                    yield "objects", [name, tally.zone or "", tally.label], count
            for tally, count in camera.relay.count_crossings().items():
                if tally.line and tally.direction and tally.label and not tally.is_group:
                    yield "crossings_total", [name, tally.line, tally.direction, tally.label], count
        for device in self._detector.health:
            yield "device_up", [device.name], device.problem is None
            yield "device_restarts_total", [device.name], device.restarts
        for name, output in self._outputs.items():
            yield "output_up", [name], output.problem is None
            yield "lost_events_total", [name], output.lost_events
