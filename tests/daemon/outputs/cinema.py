"""The real recording of video, on a clock of the test's own."""

import io
from dataclasses import replace

from tests.daemon.conftest import make_event
from tests.writing.packets import read_number, watch
from tiledet.daemon.outputs import clips
from tiledet.daemon.outputs.archive import Archive
from tiledet.writing.clips import write_clip


class Cinema:
    """Packets' times count from `epoch_s`, a Unix time."""

    def __init__(self, folder, monkeypatch, max_bytes=1e9, arrive_after_s=0, epoch_s=1_900_000_000.0):
        self.archive, self.now_s, self.epoch_s = Archive(folder, 1e10, max_bytes), 0.0, epoch_s
        self.clips = clips.Clips(self.archive)
        self.take = {camera: self.clips.add_camera(camera, arrive_after_s) for camera in ("yard", "gate")}
        monkeypatch.setattr(clips, "time", self)

    def monotonic(self):
        return self.now_s

    def time(self):
        return self.epoch_s + self.now_s

    def play(self, packets, camera="yard", writing=True):
        for packet in packets:
            self.now_s = packet.clock_s
            self.take[camera](packet)
            if writing:
                self.clips.write()

    def wait(self, seconds):
        self.now_s += seconds
        self.clips.write()

    def arrive(self, camera="yard", late_s=0):
        self.clips.add_event(arrival := make_event(self.time() - late_s, camera=camera))
        return arrival

    def tell(self, arrival, event_type, zone=None):
        self.clips.add_event(replace(arrival, event_type=event_type, zone=zone, timestamp=self.time()))

    def stop(self):
        self.clips.write(closing=True)

    def restart(self):
        """Only what is on the disk counts."""
        self.archive = Archive(self.archive.directory, 1e10, self.archive.max_bytes)
        self.archive.index_video()

    def read(self, camera="yard"):
        return list(self.archive.footage.read(self.archive.footage.find(camera, 0, 1e10)))

    def join(self, start_s=-1e9, end_s=1e9):
        write_clip(self.read, file := io.BytesIO(), self.epoch_s + start_s, self.epoch_s + end_s)
        return file.getvalue()

    def list_frames(self):
        """The numbers of all that were recorded."""
        return [*map(read_number, watch(self.join())[2])]
