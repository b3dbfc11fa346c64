"""TIFF: plain ones go to Pillow, and deep, many-banded or masked ones to GDAL, through rasterio."""

import logging
import os
import warnings
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from tiledet.errors import SourceError
from tiledet.sources.pictures.bands import choose_bands, read_mask, read_planes

log = logging.getLogger(__name__)

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # the last two are BigTIFF

_GDAL_METADATA, _GDAL_NODATA = 42112, 42113  # tags; the first holds the bands' names and roles
_PREVIEW_PAGE, _MASK_PAGE = 1, 4  # bits of NewSubfileType
_MOST_PAGES = 32  # that are looked at; a full set of overviews with their masks has fewer
_GREY, _RGB = 1, 2  # of PhotometricInterpretation; higher values are palettes and other colours
_UNSIGNED, _SIGNED, _FLOAT = 1, 2, 3  # of SampleFormat
_NOT_IN_PILLOW = (34887, 50001, 50002, 52546)  # of Compression: LERC, WebP and two of JPEG XL
_DEEP_GREY_IN_PILLOW = {(_UNSIGNED, 16), (_SIGNED, 16), (_SIGNED, 32), (_FLOAT, 32)}


@dataclass(frozen=True)
class Tiff:
    """What the header says of the main picture, and so which library reads it correctly."""

    page: int
    size: tuple[int, int]
    orientation: int  # as in EXIF
    tries_pillow: bool
    is_deep_colour: bool


def read_header(file: IO[bytes]) -> Tiff:
    pages, is_big_endian_bigtiff = _read_pages(file)
    kinds = [page.get(Tag.NewSubfileType, 0) for page in pages]
    main = next((index for index, kind in enumerate(kinds) if not kind & (_PREVIEW_PAGE | _MASK_PAGE)), 0)
    tags = pages[main]
    if Tag.DNGVersion in tags or (kinds[main] & _PREVIEW_PAGE and Tag.SubIFDs in tags):
        raise SourceError("it is a camera's raw file, such as DNG or NEF. Export it as JPEG, PNG or TIFF.")
    bands, colour = tags.get(Tag.SamplesPerPixel, 1), tags.get(Tag.PhotometricInterpretation, _GREY)
    codec, bits = tags.get(Tag.Compression, 1), max(tags.get(Tag.BitsPerSample, (1,)))
    sample_format = tags.get(Tag.SampleFormat, (_UNSIGNED,))[0]
    is_shallow = bits <= 8 and sample_format == _UNSIGNED and (colour != _GREY or bands < 3)
    is_interleaved = tags.get(Tag.PlanarConfiguration, 1) == 1
    is_deep_colour = colour == _RGB and (sample_format, bits) == (_UNSIGNED, 16) and is_interleaved
    # Pillow swaps the bytes of a compressed big-endian one twice, unless its samples are unsigned.
    is_deep_grey = (colour, bands) == (_GREY, 1) and (sample_format, bits) in _DEEP_GREY_IN_PILLOW
    is_deep_grey &= tags.prefix == b"II" or codec == 1 or sample_format == _UNSIGNED
    path = _path_of(file)
    has_mask = any(kind & _MASK_PAGE for kind in kinds) or _GDAL_NODATA in tags or _has_sidecar(path, ".msk")
    has_names = _GDAL_METADATA in tags or _has_sidecar(path, ".aux.xml")
    has_gdal = bool(find_spec("rasterio"))
    suits_gdal = has_gdal and not main and (is_shallow or colour <= _RGB)  # it does not convert deep CMYK
    prefers_gdal = suits_gdal and (has_mask or has_names or is_deep_colour)
    name = getattr(file, "name", "A TIFF")
    if has_mask and not has_gdal:
        log.warning("%s has a mask, which is ignored. To apply it, run `pip install rasterio`.", name)
    if sum(not kind & (_PREVIEW_PAGE | _MASK_PAGE) for kind in kinds) > 1:
        log.warning("%s has several pages, and only the first is read. Save each as a file of its own.", name)
    return Tiff(
        page=main,
        size=(tags[Tag.ImageWidth], tags[Tag.ImageLength]),
        orientation=tags.get(Tag.Orientation, 1),
        tries_pillow=(is_shallow or is_deep_grey or is_deep_colour or colour > _RGB)
        and not (prefers_gdal or codec in _NOT_IN_PILLOW or is_big_endian_bigtiff),
        is_deep_colour=is_deep_colour,
    )


def _read_pages(file: IO[bytes]) -> tuple[list[ImageFileDirectory_v2], bool]:
    """The tags of each page, and whether this is a big-endian BigTIFF, which Pillow takes for a small one."""
    file.seek(0)
    start = file.read(16)
    header = b"II+\0" + start[4:] if b"+" in start[:4] else start[:8]
    pages: list[ImageFileDirectory_v2] = []
    offset = ImageFileDirectory_v2(header, prefix=start[:2]).next
    while offset and len(pages) < _MOST_PAGES:
        file.seek(offset)
        pages.append(page := ImageFileDirectory_v2(header, prefix=start[:2]))
        page.load(file)
        offset = page.next
    return pages, start.startswith(b"MM\0+")


def read_with_gdal(file: IO[bytes], header: Tiff) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Grey or BGR pixels, and where they hold data."""
    if header.page:
        raise SourceError("its first page is only a preview. Save the full picture as a file of its own.")
    if not find_spec("rasterio"):
        raise SourceError(
            "it is damaged, or a kind of TIFF that needs an extra package: pip install rasterio"
        )
    import rasterio

    file.seek(0)
    with ExitStack() as stack:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)  # nor need a picture be
            dataset = stack.enter_context(rasterio.open(_path_of(file) or file, driver="GTiff"))
        bands = choose_bands(dataset)
        pixels, opaque = np.moveaxis(read_planes(dataset, bands), 0, 2), read_mask(dataset, bands)
    return _turn_upright(pixels, header.orientation), _turn_upright(opaque, header.orientation)


def _turn_upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _has_sidecar(path: Path | None, suffix: str) -> bool:
    return path is not None and os.path.exists(f"{path}{suffix}")  # noqa: PTH110, as Path's raises on long names


def _path_of(file: IO[bytes]) -> Path | None:
    name = getattr(file, "name", None)
    return Path(name).absolute() if isinstance(name, str) else None
