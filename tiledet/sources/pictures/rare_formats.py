"""The picture formats of renderers: OpenEXR, Radiance and TGA, which FFmpeg decodes, and PFM."""

import re
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tiledet.errors import SourceError

# FFmpeg's decoders, by how their files start. Its own probing would also follow a playlist onto the network.
_SIGNATURES = {
    "exr": rb"v/1\x01",
    "hdr": rb"#\?(RADIANCE|RGBE)",
    "pfm": rb"PF\s",
}
SUFFIXES = (".exr", ".pfm", ".tga")


def find_codec(start: bytes, suffix: str) -> str | None:
    """TGA has no signature, so its name alone tells."""
    by_name = "targa" if suffix.lower() == ".tga" else None
    return next((codec for codec, pattern in _SIGNATURES.items() if re.match(pattern, start)), by_name)


def decode(content: bytes, codec: str, max_pixels: int) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """Grey or BGR pixels, as deep as the file has them, and where they are not transparent."""
    import av  # other stills do without its start-up time

    context = cast(av.VideoCodecContext, av.CodecContext.create(codec, "r"))
    context.options = {"max_pixels": str(max_pixels), "err_detect": "explode"}
    content = content.replace(b"#?RGBE", b"#?RADIANCE", codec == "hdr")  # FFmpeg knows only the one name
    try:
        frame, *_ = context.decode(av.Packet(content)) or context.decode(None)
    except (av.FFmpegError, ValueError):
        raise SourceError(
            f"it is damaged, over {max_pixels / 1e6:.3g} megapixels, or a kind of {codec.upper()} "
            "that FFmpeg lacks. Save it as PNG or TIFF."
        ) from None
    if re.search(r"(gbra?p|gray)f", frame.format.name):
        pixels = _read_floats(frame)
    else:
        is_deep = frame.format.components[0].bits > 8
        pixels = frame.to_ndarray(format="rgba64le" if is_deep else "rgba")[..., [2, 1, 0, 3]]
    return pixels[..., :3], pixels[..., 3] > 0 if pixels.shape[2] == 4 else None


def _read_floats(frame: Any) -> NDArray[Any]:
    """Plane by plane, since FFmpeg's conversions clip them at 1."""
    order = ">" if frame.format.is_big_endian else "<"
    kind = f"{order}f{frame.format.components[0].bits // 8}"
    planes = [np.frombuffer(each, kind).reshape(frame.height, -1)[:, : frame.width] for each in frame.planes]
    if len(planes) > 2:
        planes[:2] = planes[1::-1]  # they come as green, blue, red
    return np.dstack(planes)
