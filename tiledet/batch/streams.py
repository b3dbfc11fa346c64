"""Where a run's videos and cameras are searched: here, in child processes or on a cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from tiledet.batch.reading.inputs import Input
from tiledet.batch.saving.writer import Writer
from tiledet.batch.searching.cluster import Cluster
from tiledet.batch.searching.lanes import Lanes, Search
from tiledet.batch.searching.local import Found, blame_source
from tiledet.batch.searching.processes import Processes
from tiledet.batch.searching.videos import (
    Job,
    add_images,
    measure_share,
    read_stream,
    search_video,
    unpack,
)
from tiledet.batch.settings import Settings
from tiledet.batch.summary import Listener
from tiledet.cores import usable_cores
from tiledet.detector import Detector
from tiledet.frames import Source
from tiledet.sources.opening import open_source

_PROCESSOR_DEVICES = {"cpu", "openvino"}  # a Coral belongs to one process
_LEAST_THREADS = 2  # of a child, so that the last video does not end on one core


class Streams:
    """`items` are all that will be opened, in order. Several video files are searched ahead, side by side."""

    def __init__(
        self,
        items: Sequence[Input],
        settings: Settings,
        writer: Writer,
        listener: Listener,
        get_detector: Callable[[], Detector],
        cluster: Cluster | None,
    ) -> None:
        self._settings, self._writer, self._listener = settings, writer, listener
        self._get_detector, self._stack = get_detector, ExitStack()
        videos = [item for item in items if item.is_video_file]
        self._sizes = {item.name: item.state[0] for item in videos if item.state}
        self._all_bytes, self._done_bytes = sum(self._sizes[item.name] for item in videos), 0
        self._lanes: Lanes | None = None
        if videos and (way := self._choose_way(len(videos), cluster)):
            self._lanes = self._stack.enter_context(closing(Lanes(map(self._make_job, videos), *way)))

    @contextmanager
    def open(self, item: Input) -> Iterator[tuple[Iterator[Found], Source]]:
        lanes = self._lanes if item.is_video_file else None
        with ExitStack() as stack:
            stack.callback(self._pass, item, lanes)
            options = dict(self._settings.source)
            if lanes:  # a second decoding gets no word of when to rest
                options["idle_decode"] = "all"
            with blame_source(item.name):
                source = open_source(item.name, **options)
            if lanes:
                results = unpack(lanes.read(lambda: self._tell_progress(lanes.shares)), source.name)
                if self._writer.needs_frames:
                    results = stack.enter_context(closing(add_images(results, source)))
                stack.enter_context(self._listener.on_stream(source, None, None))
            else:
                detector, options = self._get_detector(), self._settings.choose_stream_options(source)
                stream = stack.enter_context(
                    detector.stream(source, with_images=self._writer.needs_images, **options)
                )
                stack.enter_context(self._listener.on_stream(source, detector, stream))
                results = read_stream(stream, detector, self._make_job(item))
                results = self._follow_progress(item, results, source)
            yield results, source

    def close(self) -> None:
        self._stack.close()

    def _make_job(self, item: Input) -> Job:
        settings, writer = self._settings, self._writer
        return Job(item.name, settings.source, settings.video, writer.needs_crops, writer.needs_stills)

    def _choose_way(self, videos: int, cluster: Cluster | None) -> tuple[Search, int] | None:
        """What searches a video, and how many at once. None to search one at a time, here."""
        if cluster:
            return cluster.search_video, min(2 * cluster.threads, videos)
        threads = self._settings.detector.get("threads")
        cores = threads or usable_cores()
        if (count := min(cores, videos)) == 1:
            return None
        detector = self._get_detector()
        if not set(detector.devices) <= _PROCESSOR_DEVICES:
            return partial(search_video, detector), count
        own = {
            "device": detector.devices[0],
            "threads": max(cores // count, 1 if threads else _LEAST_THREADS),
        }
        return self._stack.enter_context(closing(Processes(self._settings.detector | own))).search, count

    def _follow_progress(self, item: Input, results: Iterator[Found], source: Source) -> Iterator[Found]:
        for found in results:
            if item.is_video_file:
                self._tell_progress({item.name: measure_share(source, found.result.timestamp)})
            yield found

    def _tell_progress(self, shares: dict[str, float]) -> None:
        """Videos weigh by their sizes, which are known without opening each."""
        begun_bytes = sum(self._sizes[name] * share for name, share in shares.items())
        self._listener.on_progress((self._done_bytes + begun_bytes) / max(self._all_bytes, 1))

    def _pass(self, item: Input, lanes: Lanes | None) -> None:
        self._done_bytes += self._sizes.get(item.name, 0)
        if lanes:
            lanes.drop()
