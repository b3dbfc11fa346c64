"""Still pictures, read from files, bytes, arrays or Pillow images, and written to files."""

import ctypes
import functools
import io
import os
import stat
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import PIL._imaging
import PIL.Image
from numpy.typing import NDArray
from PIL.ExifTags import Base as Tag
from PIL.Image import Transpose
from PIL.ImageFile import ImageFile

from tiledet.errors import SettingError, SourceError, TiledetError
from tiledet.frames import Image
from tiledet.sources.arrays import check_color, check_shape, to_bgr
from tiledet.sources.urls import redact

MAX_PIXELS = 175_000_000  # just under Pillow's own limit, which is a global that we leave alone
MAX_BYTES = 2_000_000_000  # MAX_PIXELS of uncompressed 16-bit RGBA, with overviews

# Of all that Pillow knows, these only: some of the others are videos, and one runs Ghostscript.
_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "WEBP": (".webp",),
    "TIFF": (".tif", ".tiff"),
    "JPEG2000": (".jp2",),
    "AVIF": (".avif",),
}
_HEIC_SUFFIXES = (".heic", ".heif", ".hif")
SUFFIXES = frozenset(_HEIC_SUFFIXES).union(*_FORMATS.values())

_UPRIGHT = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}
_BAND_PIXELS = 2**18
_GDAL_REMEDY = "Convert it, as with gdal_translate -ot Byte -scale -b 1 -b 2 -b 3."


class TooLargeError(SourceError):
    """A picture is over the limit on pixels or bytes."""


def read_image(image: Any, color: str = "bgr", *, max_pixels: int = MAX_PIXELS) -> Image:
    """An upright 8-bit BGR array from a path, encoded bytes, an array or a Pillow image.

    `color` is the channel order of an array. An array that needs no change is returned, not copied.
    """
    color = check_color(color)
    if isinstance(image, str | os.PathLike):
        with _reading(redact(os.fspath(image))), _open_file(Path(image)) as file:
            return _decode(file, Path(image).suffix, max_pixels)
    if isinstance(image, bytes | bytearray) or (isinstance(image, memoryview) and image.ndim == 1):
        return read_encoded(io.BytesIO(image), "the picture", max_pixels)
    if isinstance(image, PIL.Image.Image):
        with _reading("the picture"):
            check_pixels(*image.size, max_pixels)
            return _from_pillow(image)
    array = np.asarray(image) if hasattr(image, "shape") else None
    if array is None:
        raise SourceError(
            f"{type(image).__name__} is not a picture. Give a path, encoded bytes, an array or a PIL image."
        )
    check_shape(array.shape)
    check_pixels(array.shape[1], array.shape[0], max_pixels)
    return to_bgr(array, color)


def read_encoded(file: IO[bytes], name: str, max_pixels: int = MAX_PIXELS) -> Image:
    with _reading(name):
        return _decode(file, Path(name).suffix, max_pixels)


def write_image(path: str | os.PathLike[str], image: Image) -> None:
    """Save a BGR array in the format that the extension names."""
    suffix = Path(path).suffix.lower()
    kind = next((kind for kind, suffixes in _FORMATS.items() if suffix in suffixes), None)
    if kind is None:
        raise SettingError(f"Cannot write a picture named {path}. End its name with .jpg, .png or .webp.")
    height, width = image.shape[:2]
    picture = PIL.Image.frombytes("RGB", (width, height), np.ascontiguousarray(image).data, "raw", "BGR")
    # Full-resolution colour, or thin boxes bleed. PNG's default compression takes four times as long.
    options: dict[str, dict[str, Any]] = {
        "JPEG": {"quality": 90, "subsampling": 0},
        "WEBP": {"quality": 90},
        "PNG": {"compress_level": 1},
    }
    try:
        picture.save(path, kind, **options.get(kind, {}))
    except (OSError, ValueError) as error:
        raise TiledetError(f"Cannot write {path}: {getattr(error, 'strerror', None) or error}.") from None


def holds_picture(path: Path) -> bool:
    """Whether the file starts like a picture, whatever its name."""
    try:
        with _reading(str(path)), _open_file(path) as file:
            _identify(file, path.suffix)
    except SourceError as error:
        return isinstance(error, TooLargeError) and path.stat().st_size <= MAX_BYTES
    return True


def check_pixels(width: int, height: int, max_pixels: int = MAX_PIXELS) -> None:
    if width * height > max_pixels:
        raise TooLargeError(
            f"{width} x {height} pixels is over the limit of {max_pixels / 1e6:g} megapixels. "
            "Cut it up or scale it down."
        )


@functools.cache
def _libtiff_handler_setter() -> Any:
    """libtiff prints the errors that Pillow then raises, and Pillow has no switch for it."""
    setter = getattr(ctypes.CDLL(PIL._imaging.__file__), "TIFFSetErrorHandler", None)
    if setter is not None:
        setter.argtypes, setter.restype = [ctypes.c_void_p], ctypes.c_void_p
    return setter


class _Quiet:
    """Hides Pillow's warnings (large picture, odd EXIF) and libtiff's errors while any thread is decoding.

    Both are globals, so overlapping threads share one change, and the last to leave undoes it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._readers = 0
        self._restore = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._readers:
                self._restore.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", module=r"PIL\.")
                if set_handler := _libtiff_handler_setter():
                    self._restore.callback(set_handler, set_handler(None))
            self._readers += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._readers -= 1
            if not self._readers:
                self._restore.close()


_quiet = _Quiet()


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """Turn whatever goes wrong into an error that names the picture."""
    try:
        with _quiet:
            yield
    except SourceError as error:
        raise type(error)(f"Cannot read {name}: {error}") from None
    except PIL.Image.DecompressionBombError:
        limit = min(MAX_PIXELS, 2 * (PIL.Image.MAX_IMAGE_PIXELS or MAX_PIXELS))
        reason = f"it is over the limit of {limit / 1e6:g} megapixels. Cut it up or scale it down."
        raise TooLargeError(f"Cannot read {name}: {reason}") from None
    except MemoryError:
        raise TooLargeError(f"Cannot read {name}: it does not fit in memory. Scale it down.") from None
    except Exception as error:  # Pillow's decoders raise a dozen types for a damaged file
        reason = getattr(error, "strerror", None) or f"it is damaged or cut short ({str(error).strip()})"
        raise SourceError(f"Cannot read {name}: {reason}.") from None


def _open_file(path: Path) -> IO[bytes]:
    if stat.S_ISFIFO(path.stat().st_mode):  # opening one waits for a writer
        raise SourceError("it is a pipe. Save the picture to a file.")
    return path.open("rb")


def _identify(file: IO[bytes], suffix: str) -> ImageFile:
    """Read the header, and no pixels."""
    size = file.seek(0, os.SEEK_END)
    if not size:
        raise SourceError("it is empty.")
    if size > MAX_BYTES:
        raise TooLargeError(f"it is over the limit of {MAX_BYTES / 1e9:g} GB. Cut it up or scale it down.")
    try:
        return PIL.Image.open(file, formats=list(_FORMATS))
    except PIL.UnidentifiedImageError:
        file.seek(0)
    if suffix.lower() in _FORMATS["TIFF"]:
        raise SourceError(f"it is damaged, or a TIFF of a kind that Pillow cannot read. {_GDAL_REMEDY}")
    unknown = "it is not a picture in a known format (JPEG, PNG, WebP, TIFF, BMP, GIF, AVIF, HEIC...)."
    try:
        import pillow_heif
    except ImportError:
        remedy = "needs an extra package: pip install 'tiledet[heic]'."
        is_heic = suffix.lower() in _HEIC_SUFFIXES
        raise SourceError(f"HEIC {remedy}" if is_heic else f"{unknown} HEIC {remedy}") from None
    if not pillow_heif.is_supported(file):
        raise SourceError(unknown)
    heic: ImageFile = pillow_heif.HeifImageFile(file)  # registering the plugin would change Pillow for all
    return heic


def _decode(file: IO[bytes], suffix: str, max_pixels: int) -> Image:
    picture = _identify(file, suffix)
    check_pixels(*picture.size, max_pixels)
    tags = getattr(picture, "tag_v2", {})
    if tags.get(Tag.PlanarConfiguration) == 2 and tags.get(Tag.BitsPerSample, ())[1:2] == (16,):
        raise SourceError(f"Pillow can misread 16-bit bands stored one after another. {_GDAL_REMEDY}")
    is_deep_color = picture.mode.startswith("RGB") and any(";16" in str(tile.args) for tile in picture.tile)
    image = _from_pillow(picture)
    if is_deep_color and picture.format in ("PNG", "TIFF") and image.max() < 2**6:  # 14 bits or fewer
        del picture
        return to_bgr(image.astype(np.uint16) << 8 | _low_bytes(_identify(file, suffix)), "bgr")
    return image


def _low_bytes(picture: ImageFile) -> Image:
    """Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low one."""

    def swapped(raw_mode: str) -> str:
        return raw_mode[:-1] + ("L" if raw_mode.endswith("B") else "B")

    tiles: list[Any] = picture.tile
    picture.tile = [
        tile._replace(
            args=swapped(args) if isinstance(args := tile.args, str) else (swapped(args[0]), *args[1:])
        )
        for tile in tiles
    ]
    return _from_pillow(picture)


def _from_pillow(picture: PIL.Image.Image) -> Image:
    picture.load()  # first, because a TIFF turns itself upright and drops the tag
    if (turn := _UPRIGHT.get(_orientation(picture))) is not None:
        picture = picture.transpose(turn)
    if picture.mode.startswith(("I", "F")):
        deep: NDArray[Any] = np.asarray(picture)
        return to_bgr(deep, "bgr")
    # A band at a time stays in the cache, and spares a large picture two more copies of itself.
    width, height = picture.size
    check_shape((height, width))
    image = np.empty((height, width, 3), np.uint8)
    rows = max(1, _BAND_PIXELS // width)
    for top in range(0, height, rows):
        band = picture.crop((0, top, width, min(top + rows, height)))
        packed = (band if band.mode == "RGB" else band.convert("RGB")).tobytes("raw", "BGR")
        image[top : top + rows] = np.frombuffer(packed, np.uint8).reshape(-1, width, 3)
    return image


def _orientation(picture: PIL.Image.Image) -> int:
    try:
        return int(picture.getexif().get(Tag.Orientation, 1))
    except Exception:  # broken EXIF raises many types, and does not spoil the pixels
        return 1
