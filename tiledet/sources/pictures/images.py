"""Still pictures, read from files, bytes, arrays or Pillow images, and written to files."""

import io
import logging
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import PIL.Image

from tiledet.errors import SettingError, SourceError, TiledetError
from tiledet.files import write_file
from tiledet.frames import Frame, Image
from tiledet.sources.pictures.arrays import check_color, check_shape, to_bgr
from tiledet.sources.pictures.decoders import (
    FORMATS,
    MAX_BYTES,
    MAX_PIXELS,
    Opaque,
    TooLargeError,
    check_header,
    check_pixels,
    decode,
    from_pillow,
)
from tiledet.sources.pictures.depth import Scale, find_range, to_8_bits
from tiledet.sources.urls import redact

log = logging.getLogger(__name__)

# Full-resolution colour, or thin boxes bleed. PNG's default compression takes four times as long.
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 90, "subsampling": 0},
    "WEBP": {"quality": 90},
    "PNG": {"compress_level": 1},
}
_FEWEST_LEVELS = 32  # of 256; 12-bit values that were saved as if they had 16 leave 16, and 13-bit ones 32


def read_frame(picture: Any, name: str, color: str = "bgr") -> Frame:
    """A still, as `read_image` reads it, with the places that alpha or a mask marks as empty."""
    image, opaque = _read(picture, name, color, MAX_PIXELS, None)
    sample = image[:: len(image) // 256 + 1, :: image.shape[1] // 256 + 1]
    if 0 < np.ptp(sample) < _FEWEST_LEVELS and np.ptp(sample, axis=(0, 1)).any():
        low, high = sample.min(), sample.max()
        log.warning("%s is almost blank: its values run only from %d to %d, of 0 to 255.", name, low, high)
    # Some programs write an alpha of 0 everywhere, and mean nothing by it.
    return Frame(image, name, opaque=opaque if opaque is not None and opaque.any() != opaque.all() else None)


def read_image(
    image: Any, color: str = "bgr", *, max_pixels: int = MAX_PIXELS, scale: Scale | None = None
) -> Image:
    """An upright 8-bit BGR array from a path, encoded bytes, an open file, an array or a Pillow image.

    `color` is the channel order of an array. An array that needs no change is returned, not copied.
    The frames of a stream share one `scale`.
    """
    return _read(image, "the picture", color, max_pixels, scale)[0]


def open_picture(path: str) -> IO[bytes]:
    """For those who want its pixels, its metadata and its bytes from one and the same file."""
    with _reading(path):
        return _open_file(Path(path))


def encode_image(image: Image, suffix: str, **options: Any) -> bytes:
    """A BGR array as a file of the format that `suffix` names. `options` go to Pillow."""
    kind = next((kind for kind, suffixes in FORMATS.items() if suffix.lower() in suffixes), None)
    if kind is None:
        raise SettingError(f"Cannot write a picture as {suffix!r}. End its name with .jpg, .png or .webp.")
    height, width = image.shape[:2]
    picture = PIL.Image.frombytes("RGB", (width, height), np.ascontiguousarray(image).data, "raw", "BGR")
    try:
        picture.save(file := io.BytesIO(), kind, **_SAVE_OPTIONS.get(kind, {}) | options)
    except (OSError, ValueError) as error:
        raise SourceError(f"Cannot write {width} x {height} pixels as {kind} ({error}). Use .png.") from None
    return file.getvalue()


def write_image(path: str | os.PathLike[str], image: Image) -> None:
    """Save a BGR array in the format that the extension names."""
    try:
        write_file(Path(path), encode_image(image, Path(path).suffix))
    except OSError as error:
        raise TiledetError(f"Cannot write {path}: {error.strerror}.") from None


def holds_picture(path: Path) -> bool:
    """Whether the file starts like a picture, whatever its name."""
    try:
        with _reading(str(path)), _open_file(path) as file:
            check_header(file, path.suffix)
    except SourceError as error:
        return isinstance(error, TooLargeError) and path.stat().st_size <= MAX_BYTES
    return True


def _read(picture: Any, name: str, color: str, max_pixels: int, scale: Scale | None) -> tuple[Image, Opaque]:
    color = check_color(color)
    if isinstance(picture, bytes | bytearray) or (isinstance(picture, memoryview) and picture.ndim == 1):
        picture = io.BytesIO(picture)
    if hasattr(picture, "shape"):
        array = np.asarray(picture)
        check_shape(array.shape)
        check_pixels(array.shape[1], array.shape[0], max_pixels)
        return to_bgr(array, color, scale), None
    is_path = isinstance(picture, str | os.PathLike)
    if not (is_path or isinstance(picture, PIL.Image.Image | io.IOBase)):
        raise SourceError(
            f"{type(picture).__name__} is not a picture. Give a path, encoded bytes, an array or a PIL image."
        )
    with _reading(redact(os.fspath(picture)) if is_path else name):
        if is_path:
            with _open_file(Path(picture)) as file:
                pixels, opaque = decode(file, Path(picture).suffix, max_pixels)
        elif isinstance(picture, PIL.Image.Image):
            check_pixels(*picture.size, max_pixels)
            pixels, opaque = from_pillow(picture.copy())
        else:
            pixels, opaque = decode(picture, Path(name).suffix, max_pixels)
        if pixels.dtype.kind == "f":
            is_number = np.isfinite(np.atleast_3d(pixels)).all(axis=2)
            opaque = is_number if opaque is None else opaque & is_number
        if pixels.dtype != np.uint8 and not scale:
            pixels = to_8_bits(pixels, find_range(pixels, opaque))
        return to_bgr(pixels, "bgr", scale), opaque


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """Turn whatever goes wrong into an error that names the picture."""
    try:
        yield
    except SourceError as error:
        raise type(error)(f"Cannot read {name}: {error}") from None
    except PIL.Image.DecompressionBombError:
        limit = min(MAX_PIXELS, 2 * (PIL.Image.MAX_IMAGE_PIXELS or MAX_PIXELS))
        reason = f"it is over the limit of {limit / 1e6:g} megapixels. Cut it up or scale it down."
        raise TooLargeError(f"Cannot read {name}: {reason}") from None
    except Warning as warning:
        raise SourceError(f"Cannot read {name} while warnings are set to be errors: {warning}") from None
    except MemoryError:
        raise TooLargeError(f"Cannot read {name}: it does not fit in memory. Scale it down.") from None
    except Exception as error:  # Pillow's decoders raise a dozen types for a damaged file
        reason = getattr(error, "strerror", None) or f"it is damaged or cut short ({str(error).strip()})"
        raise SourceError(f"Cannot read {name}: {reason}.") from None


def _open_file(path: Path) -> IO[bytes]:
    if stat.S_ISFIFO(path.stat().st_mode):  # opening one waits for a writer
        raise SourceError("it is a pipe. Save the picture to a file.")
    return path.open("rb")
