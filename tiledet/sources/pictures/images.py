"""Still pictures, read from files, bytes, arrays or Pillow images, and written to files."""

import io
import logging
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np
import PIL.ExifTags
import PIL.Image
import PIL.ImageOps
from numpy.typing import NDArray
from PIL.ImageFile import ImageFile

from tiledet.errors import SettingError, SourceError, TiledetError
from tiledet.frames import Frame, Image
from tiledet.sources.pictures import rare_formats, tiff
from tiledet.sources.pictures.arrays import check_color, check_shape, to_bgr
from tiledet.sources.pictures.depth import BAND_PIXELS, Scale, find_range, to_8_bits
from tiledet.sources.urls import redact

log = logging.getLogger(__name__)

Opaque = NDArray[np.bool_] | None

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
    "JPEG2000": (".jp2", ".j2k"),
    "AVIF": (".avif",),
}
_HEIC_SUFFIXES = (".heic", ".heif", ".hif")
SUFFIXES = frozenset(_HEIC_SUFFIXES).union(*_FORMATS.values(), rare_formats.SUFFIXES)

# Full-resolution colour, or thin boxes bleed. PNG's default compression takes four times as long.
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 90, "subsampling": 0},
    "WEBP": {"quality": 90},
    "PNG": {"compress_level": 1},
}
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_HEADER = struct.Struct(">16xIIB")  # every PNG starts with its width, height and bits a sample
_JPEG_END = b"\xff\xd9"
_JPEG_READ_AHEAD = 8  # bytes that its decoder wants beyond the last that it uses
_FEWEST_LEVELS = 32  # of 256; 12-bit values that were saved as if they had 16 leave 16, and 13-bit ones 32


class TooLargeError(SourceError):
    """A picture is over the limit on pixels or bytes."""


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


def read_exif(path: Path) -> PIL.Image.Exif:
    """Empty if the picture has none, or if it is broken."""
    with suppress(SourceError), _reading(str(path)), _open_file(path) as file:
        exif = _identify(file, path.suffix).getexif()
        for directory in (PIL.ExifTags.IFD.Exif, PIL.ExifTags.IFD.GPSInfo):
            exif.get_ifd(directory)  # a TIFF's are read on demand, and so while the file is open
        return exif
    return PIL.Image.Exif()


def encode_image(image: Image, suffix: str, **options: Any) -> bytes:
    """A BGR array as a file of the format that `suffix` names. `options` go to Pillow."""
    kind = next((kind for kind, suffixes in _FORMATS.items() if suffix.lower() in suffixes), None)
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
        Path(path).write_bytes(encode_image(image, Path(path).suffix))
    except OSError as error:
        raise TiledetError(f"Cannot write {path}: {error.strerror}.") from None


def holds_picture(path: Path) -> bool:
    """Whether the file starts like a picture, whatever its name."""
    try:
        with _reading(str(path)), _open_file(path) as file:
            start = _read_start(file)
            is_known = start.startswith((*tiff.SIGNATURES, _PNG_SIGNATURE))
            if not (is_known or rare_formats.find_codec(start, "")):
                _identify(file, path.suffix)
    except SourceError as error:
        return isinstance(error, TooLargeError) and path.stat().st_size <= MAX_BYTES
    return True


def check_pixels(width: int, height: int, max_pixels: int = MAX_PIXELS) -> None:
    if width * height > max_pixels:
        raise TooLargeError(
            f"{width} x {height} pixels is over the limit of {max_pixels / 1e6:.3g} megapixels. "
            "Cut it up or scale it down."
        )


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
                pixels, opaque = _decode(file, Path(picture).suffix, max_pixels)
        elif isinstance(picture, PIL.Image.Image):
            check_pixels(*picture.size, max_pixels)
            pixels, opaque = _from_pillow(picture.copy())
        else:
            pixels, opaque = _decode(picture, Path(name).suffix, max_pixels)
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


def _read_start(file: IO[bytes]) -> bytes:
    size = file.seek(0, os.SEEK_END)
    if not size:
        raise SourceError("it is empty.")
    if size > MAX_BYTES:
        raise TooLargeError(f"it is over the limit of {MAX_BYTES / 1e9:g} GB. Cut it up or scale it down.")
    file.seek(0)
    return file.read(32)


def _identify(file: IO[bytes], suffix: str) -> ImageFile:
    """Read the header, and no pixels."""
    with suppress(PIL.UnidentifiedImageError):
        return PIL.Image.open(file, formats=list(_FORMATS))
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


def _decode(file: IO[bytes], suffix: str, max_pixels: int) -> tuple[NDArray[Any], Opaque]:
    """Grey or BGR pixels, as deep as the file has them."""
    start = _read_start(file)
    if start.startswith(tiff.SIGNATURES):
        return _decode_tiff(file, max_pixels)
    if start.startswith(_PNG_SIGNATURE):
        return _decode_png(file, start, max_pixels)
    try:
        picture = _identify(file, suffix)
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
        return _from_opencv(file) if _may_be_deep_colour(picture) else _from_pillow(picture)
    except OSError:
        if picture.format != "JPEG":
            raise
    return _decode_unended_jpeg(file, bool(picture.info.get("progressive")))


def _decode_unended_jpeg(file: IO[bytes], is_progressive: bool) -> tuple[NDArray[Any], Opaque]:
    """Some cameras leave out the end marker. Adding one would also pass half a picture, filled with grey."""
    file.seek(0)
    content = file.read().removesuffix(_JPEG_END[:1])

    def decode(ending: bytes) -> NDArray[Any]:
        return _from_pillow(PIL.Image.open(io.BytesIO(content + ending), formats=["JPEG"]))[0]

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
            return _from_pillow(picture)
        opaque = _from_pillow(picture)[1] if picture.has_transparency_data else None
    except (PIL.UnidentifiedImageError, ValueError):  # Pillow alone minds a long or damaged comment
        opaque = None
    return _from_opencv(file)[0], opaque


def _decode_tiff(file: IO[bytes], max_pixels: int) -> tuple[NDArray[Any], Opaque]:
    header = tiff.read_header(file)
    check_pixels(*header.size, max_pixels)
    if not (header.suits_pillow or header.suits_opencv):
        return tiff.read_bands(file, header)
    try:
        if header.suits_pillow:
            picture = PIL.Image.open(file, formats=["TIFF"])
            picture.seek(header.page)
            pixels, opaque = _from_pillow(picture)
        else:
            pixels, opaque = _from_opencv(file, header.has_alpha)
    except (OSError, ValueError):  # GDAL knows more kinds, and is as strict about damage
        return tiff.read_bands(file, header)
    mask = tiff.read_mask(file) if header.has_mask else None
    return pixels, mask if mask is not None and mask.shape == pixels.shape[:2] else opaque


def _from_opencv(file: IO[bytes], has_alpha: bool = False) -> tuple[NDArray[Any], Opaque]:
    file.seek(0)
    flags = cv2.IMREAD_UNCHANGED if has_alpha else cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    if (pixels := cv2.imdecode(np.frombuffer(file.read(), np.uint8), flags)) is None:
        raise ValueError("its pixels cannot be decoded")
    return (pixels[..., :3], pixels[..., 3] > 0) if has_alpha else (pixels, None)


def _from_pillow(picture: PIL.Image.Image) -> tuple[NDArray[Any], Opaque]:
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
