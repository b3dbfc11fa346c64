"""From an image message to an array. cv_bridge is not used, since it is built for one NumPy and OpenCV."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from sensor_msgs.msg import CompressedImage, Image

from tiledet import SourceError


class _Layout(NamedTuple):
    dtype: str
    channels: int
    to_bgr: int | None = None  # None where a feed takes the pixels as they are

    def convert(self, pixels: NDArray[Any]) -> NDArray[Any]:
        return pixels if self.to_bgr is None else cv2.cvtColor(pixels, self.to_bgr)


_BY_DEPTH = {
    "mono": (1, None),
    "bgr": (3, None),
    "bgra": (4, None),
    "rgb": (3, cv2.COLOR_RGB2BGR),
    "rgba": (4, cv2.COLOR_RGBA2BGR),
    # OpenCV names a mosaic by the second and third pixels of its second row.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2BGR),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2BGR),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2BGR),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2BGR),
}
_PACKED = {
    **{f"{name}8": _Layout("u1", *rest) for name, rest in _BY_DEPTH.items()},
    **{f"{name}16": _Layout("u2", *rest) for name, rest in _BY_DEPTH.items()},
    **dict.fromkeys(("uyvy", "yuv422"), _Layout("u1", 2, cv2.COLOR_YUV2BGR_UYVY)),
    **dict.fromkeys(("yuyv", "yuv422_yuy2"), _Layout("u1", 2, cv2.COLOR_YUV2BGR_YUY2)),
    "8uc1": _Layout("u1", 1),
    "8uc3": _Layout("u1", 3),
    "8uc4": _Layout("u1", 4),
    "16uc1": _Layout("u2", 1),
    "32fc1": _Layout("f4", 1),
}
_PLANAR = {"nv12": cv2.COLOR_YUV2BGR_NV12, "nv21": cv2.COLOR_YUV2BGR_NV21, "nv24": cv2.COLOR_YUV2BGR_NV12}

_AS_STORED = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION


def to_array(image: Image | CompressedImage) -> NDArray[Any]:
    """Grey, BGR or BGRA pixels of the message's own depth. Raises `SourceError` if it holds none."""
    if not len(image.data):
        raise SourceError("The camera sent an empty image: check its driver.")
    if isinstance(image, CompressedImage):
        return _decompress(image)
    encoding = image.encoding.lower()
    if encoding not in _PACKED | _PLANAR:
        raise SourceError(
            f"Cannot read the encoding {image.encoding!r}: have the camera send RGB, mono, Bayer or YUV."
        )
    try:
        return _unpack(image, _PACKED[encoding]) if encoding in _PACKED else _join_planes(image, encoding)
    except (ValueError, cv2.error):
        raise SourceError(
            f"{len(image.data)} bytes in rows of {image.step} are no {image.encoding} image of "
            f"{image.width} x {image.height}: check the camera's driver."
        ) from None


def _unpack(image: Image, layout: _Layout) -> NDArray[Any]:
    dtype = np.dtype(layout.dtype).newbyteorder(">" if image.is_bigendian else "<")
    rows = np.frombuffer(image.data, np.uint8, image.height * image.step).reshape(image.height, image.step)
    unpadded = np.ascontiguousarray(rows[:, : image.width * layout.channels * dtype.itemsize])
    pixels = unpadded.view(dtype).reshape(image.height, image.width, layout.channels)
    return layout.convert(pixels.astype(layout.dtype, copy=False))


def _join_planes(image: Image, encoding: str) -> NDArray[Any]:
    """Drivers disagree on whether `step` counts the colour plane, so the length gives that of a row."""
    height, width, data = image.height, image.width, np.frombuffer(image.data, np.uint8)
    if encoding == "nv24":  # OpenCV lacks it, but every other colour of every other row makes it NV12
        rows = data.reshape(3 * height, -1)
        colours = rows[height:].reshape(height, -1, 2)[::2, :width:2].reshape(height // 2, width)
        planes = np.vstack([rows[:height, :width], colours])
    else:
        planes = data.reshape(height * 3 // 2, -1)[:, :width]
    return cv2.cvtColor(planes, _PLANAR[encoding]).reshape(height, width, 3)


def _decompress(image: CompressedImage) -> NDArray[Any]:
    """image_transport's `format` reads as "ORIGINAL; CODEC compressed STORED", and others' as "jpeg"."""
    try:
        pixels = cv2.imdecode(np.frombuffer(image.data, np.uint8), _AS_STORED)
    except cv2.error:  # its header claims more pixels than OpenCV allows
        pixels = None
    if pixels is None:
        raise SourceError(f"Cannot decode a {image.format!r} image: have the camera send whole JPEG or PNG.")
    original, _, stored = image.format.partition(";")
    if pixels.ndim == 3 and "compressed rgb" in stored:
        return pixels[..., ::-1]
    if pixels.ndim == 2 and original.startswith("bayer_") and original in _PACKED:
        return _PACKED[original].convert(pixels)
    return pixels
