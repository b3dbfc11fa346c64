"""Opening a file or address with FFmpeg, and choosing its video. The capture process imports this."""

from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition

from tiledet.sources.packets import Encoding

MAX_PIXELS = 8192 * 8192  # twice 8K video; one such frame takes 200 MB as BGR

_NOT_A_TRACK = Disposition.attached_pic | Disposition.timed_thumbnails


def open_input(address: str, options: dict[str, str], timeout_s: float | None) -> InputContainer:
    # Before version 19, PyAV refuses a file whose title is not UTF-8 unless told otherwise.
    lenient: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
    # PyAV asks FFmpeg to make up missing timestamps, which waits for later packets and misorders an AVI's.
    options = {"fflags": "-genpts", "max_pixels": str(MAX_PIXELS)} | options
    container: InputContainer = av.open(address, "r", options=options, timeout=timeout_s, **lenient)
    return container


def choose_video(container: InputContainer) -> av.VideoStream | None:
    """The track that a player would show: the default one, or the largest, and never a cover picture."""

    def rank(stream: av.VideoStream) -> tuple[bool, bool, int]:
        is_default = bool(stream.disposition & Disposition.default)
        return stream.frames != 1, is_default, stream.codec_context.width * stream.codec_context.height

    return max(list_videos(container), key=rank, default=None)


def list_videos(container: InputContainer) -> list[av.VideoStream]:
    if container.format.name == "tty":  # FFmpeg offers to film a text file as it scrolls past
        return []
    videos = container.streams.video
    return [each for each in videos if each.codec_context is not None and not each.disposition & _NOT_A_TRACK]


def read_encoding(stream: av.VideoStream) -> Encoding:
    codec, aspect = stream.codec_context, stream.sample_aspect_ratio
    is_overruled = aspect and aspect != codec.sample_aspect_ratio
    return Encoding(codec.name, codec.extradata, float(aspect) if aspect and is_overruled else None)
