"""From a picture file's bytes to its pixels, by the library that reads each format in full."""

import io
import logging
import os
import struct
from contextlib import suppress
from typing import IO, Any

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
from numpy.typing import NDArray
from PIL.ImageFile import ImageFile

from tiledet.errors import SourceError
from tiledet.sources.pictures import rare_formats, tiff
from tiledet.sources.pictures.arrays import check_shape
from tiledet.sources.pictures.depth import BAND_PIXELS

log = logging.getLogger(__name__)

Opaque = NDArray[np.bool_] | None

MAX_PIXELS = 175_000_000  # just under Pillow's own limit, which is a global that we leave alone
MAX_BYTES = 2_000_000_000  # MAX_PIXELS of uncompressed 16-bit RGBA, with overviews

# Of all that Pillow knows, these only: some of the others are videos, and one runs Ghostscript.
FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "WEBP": (".webp",),
    "TIFF": (".tif", ".tiff"),
    "JPEG2000": (".jp2", ".j2k"),
    "AVIF": (".avif",),
}
_HEIC_SUFFIXES = (".heic", ".heif", ".hif")
SUFFIXES = frozenset(_HEIC_SUFFIXES).union(*FORMATS.values(), rare_formats.SUFFIXES)

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_HEADER = struct.Struct(">16xIIB")  # every PNG starts with its width, height and bits a sample
_JPEG_END = b"\xff\xd9"
_JPEG_READ_AHEAD = 8  # bytes that its decoder wants beyond the last that it uses


class TooLargeError(SourceError):
    """A picture is over the limit on pixels or bytes."""


def check_pixels(width: int, height: int, max_pixels: int = MAX_PIXELS) -> None:
    if width * height > max_pixels:
        raise TooLargeError(
            f"{width} x {height} pixels is over the limit of {max_pixels / 1e6:.3g} megapixels. "
            "Cut it up or scale it down."
        )


def check_header(file: IO[bytes], suffix: str) -> None:
    """Raises unless the file starts like a picture."""
    start = _read_start(file)
    if not (start.startswith((*tiff.SIGNATURES, _PNG_SIGNATURE)) or rare_formats.find_codec(start, "")):
        identify(file, suffix)


def _read_start(file: IO[bytes]) -> bytes:
    size = file.seek(0, os.SEEK_END)
    if not size:
        raise SourceError("it is empty.")
    if size > MAX_BYTES:
        raise TooLargeError(f"it is over the limit of {MAX_BYTES / 1e9:g} GB. Cut it up or scale it down.")
    file.seek(0)
    return file.read(32)


def identify(file: IO[bytes], suffix: str) -> ImageFile:
    """Read the header, and no pixels."""
    with suppress(PIL.UnidentifiedImageError):
        return PIL.Image.open(file, formats=list(FORMATS))
    if _read_start(file).startswith(b"\xff\xd8\xff"):
        raise SourceError("it is damaged, or a JPEG of more than 8 bits. Save it as PNG or TIFF.")
    unknown = "it is not a picture in a known format (JPEG, PNG, WebP, TIFF, BMP, GIF, AVIF, HEIC...)."
    try:
        import pillow_heif
    except ImportError:
        remedy = "needs an extra package: pip install pillow-heif"
        is_heic = suffix.lower() in _HEIC_SUFFIXES
        raise SourceError(f"HEIC {remedy}" if is_heic else f"{unknown} HEIC {remedy}") from None
    file.seek(0)
    if not pillow_heif.is_supported(file):
        raise SourceError(unknown)
    heic: ImageFile = pillow_heif.HeifImageFile(file)  # registering the plugin would change Pillow for all
    return heic


def decode(file: IO[bytes], suffix: str, max_pixels: int) -> tuple[NDArray[Any], Opaque]:
    """Grey or BGR pixels, as deep as the file has them."""
    start = _read_start(file)
    if start.startswith(tiff.SIGNATURES):
        return _decode_tiff(file, max_pixels)
    if start.startswith(_PNG_SIGNATURE):
        return _decode_png(file, start, max_pixels)
    try:
        picture = identify(file, suffix)
    except SourceError:
        if not (codec := rare_formats.find_codec(start, suffix)):
            raise
        if codec == "pfm":  # FFmpeg gives its rows bottom up, which not every PyAV can follow
            width, height = map(int, start.split()[1:3])
            check_pixels(width, height, max_pixels)
            return _from_opencv(file)
        file.seek(0)
        return rare_formats.decode(file.read(), codec, max_pixels)
    check_pixels(*picture.size, max_pixels)
    try:
        return _from_opencv(file) if _may_be_deep_colour(picture) else from_pillow(picture)
    except OSError:
        if picture.format != "JPEG":
            raise
    return _decode_unended_jpeg(file, bool(picture.info.get("progressive")))


def _decode_unended_jpeg(file: IO[bytes], is_progressive: bool) -> tuple[NDArray[Any], Opaque]:
    """Some cameras leave out the end marker. Adding one would also pass half a picture, filled with grey."""
    file.seek(0)
    content = file.read().removesuffix(_JPEG_END[:1])

    def decode(ending: bytes) -> NDArray[Any]:
        return from_pillow(PIL.Image.open(io.BytesIO(content + ending), formats=["JPEG"]))[0]

    if not is_progressive:
        return decode(bytes(_JPEG_READ_AHEAD)), None
    # This kind needs its marker. It is whole if other bytes before the marker change nothing.
    if not np.array_equal(image := decode(_JPEG_END), decode(bytes(range(255)) + _JPEG_END)):
        raise ValueError("its last part is missing")
    return image, None


def _may_be_deep_colour(picture: ImageFile) -> bool:
    """Of such colour Pillow keeps the high byte, which may be all that a sensor leaves unused."""
    if picture.format == "PPM" and picture.mode == "RGB":
        layout = picture.tile[0].args  # with the greatest value, unless that is 255
        return isinstance(layout, tuple) and layout[-1] > 255
    return picture.format == "JPEG2000" and picture.mode == "RGB"


def _decode_png(file: IO[bytes], start: bytes, max_pixels: int) -> tuple[NDArray[Any], Opaque]:
    width, height, bits = _PNG_HEADER.unpack_from(start.ljust(_PNG_HEADER.size, b"\0"))
    check_pixels(width, height, max_pixels)
    try:
        picture = PIL.Image.open(file, formats=["PNG"])
        if bits < 16 or not picture.mode.startswith("RGB"):
            return from_pillow(picture)
        opaque = from_pillow(picture)[1] if picture.has_transparency_data else None
    except (PIL.UnidentifiedImageError, ValueError):  # Pillow alone minds a long or damaged comment
        opaque = None
    return _from_opencv(file)[0], opaque


def _decode_tiff(file: IO[bytes], max_pixels: int) -> tuple[NDArray[Any], Opaque]:
    header = tiff.read_header(file)
    check_pixels(*header.size, max_pixels)
    if header.tries_pillow:
        with suppress(OSError, ValueError):  # GDAL knows more kinds, and is as strict about damage
            picture = PIL.Image.open(file, formats=["TIFF"])
            picture.seek(header.page)
            pixels, opaque = from_pillow(picture)
            # Of deep colour Pillow keeps the high byte. That is our own rule, if the values fill half of it.
            if not header.is_deep_colour or np.ptp(pixels) >= 128:
                return pixels, opaque
    return tiff.read_with_gdal(file, header)


def _from_opencv(file: IO[bytes]) -> tuple[NDArray[Any], Opaque]:
    file.seek(0)
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    if (pixels := cv2.imdecode(np.frombuffer(file.read(), np.uint8), flags)) is None:
        raise ValueError("its pixels cannot be decoded")
    return pixels, None


def from_pillow(picture: PIL.Image.Image) -> tuple[NDArray[Any], Opaque]:
    # A drone's JPEG holds a preview, and a TIFF its overviews, as further frames.
    if picture.format in ("GIF", "PNG", "WEBP", "AVIF") and getattr(picture, "is_animated", False):
        name = getattr(getattr(picture, "fp", None), "name", "A picture")
        log.warning("%s is animated, and only its first frame is read. Convert it to MP4 for all.", name)
    picture.load()
    with suppress(Exception):  # broken EXIF raises many types, and does not spoil the pixels
        PIL.ImageOps.exif_transpose(picture, in_place=True)
    width, height = picture.size
    check_shape((height, width))
    if picture.mode.startswith(("I", "F")):
        return np.asarray(picture), None
    image = np.empty((height, width, 3), np.uint8)
    opaque = np.empty((height, width), bool) if picture.has_transparency_data else None
    rows = max(1, BAND_PIXELS // width)
    for top in range(0, height, rows):
        band = picture.crop((0, top, width, min(top + rows, height)))
        if opaque is not None:
            band = band.convert("RGBA")
            opaque[top : top + rows] = np.asarray(band.getchannel("A"))
        packed = (band if band.mode == "RGB" else band.convert("RGB")).tobytes("raw", "BGR")
        image[top : top + rows] = np.frombuffer(packed, np.uint8).reshape(-1, width, 3)
    return image, opaque
