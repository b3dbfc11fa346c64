"""The TIFFs that Pillow cannot read in full: deep, planar or many-banded ones, and those with a mask."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from tiledet.errors import SourceError

log = logging.getLogger(__name__)

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # the last two are BigTIFF

_GEO_KEYS, _GDAL_NODATA = 34735, 42113  # tags
_MASK_PAGE = 4  # a bit of NewSubfileType
_MOST_PAGES = 32  # searched for a mask; a full set of overviews with theirs has fewer
_GREY, _RGB = 1, 2  # of PhotometricInterpretation
_NEWER_CODECS = (
    50001,
    34887,
    50002,
    52546,
)  # WebP, LERC and JPEG XL, which only GDAL's libtiff is sure to have


@dataclass(frozen=True)
class Tiff:
    """What the header says of the first page, and so which library reads it correctly."""

    size: tuple[int, int]
    suits_pillow: bool
    suits_opencv: bool
    has_alpha: bool
    has_mask: bool  # or a value that stands for no data


def read_header(file: IO[bytes]) -> Tiff:
    file.seek(0)
    start = file.read(16)
    pages, offset = [], ImageFileDirectory_v2(header := start if start[2:3] == b"+" else start[:8]).next
    while offset and len(pages) < _MOST_PAGES:
        file.seek(offset)
        pages.append(page := ImageFileDirectory_v2(header))
        page.load(file)
        offset = page.next
    tags = pages[0]
    if Tag.DNGVersion in tags:
        raise SourceError("it is a camera's raw file (DNG). Export it as JPEG, PNG or TIFF.")
    bands, colour = tags.get(Tag.SamplesPerPixel, 1), tags.get(Tag.PhotometricInterpretation)
    codec, is_deep = tags.get(Tag.Compression), max(tags.get(Tag.BitsPerSample, (1,))) > 8
    is_plain = (colour, bands) in ((_GREY, 1), (_RGB, 3), (_RGB, 4))
    is_interleaved = bands == 1 or tags.get(Tag.PlanarConfiguration, 1) == 1
    suits_gdal = _GEO_KEYS in tags and find_spec("rasterio")  # OpenCV prints a warning for each such tag
    sidecar = (path := _path_of(file)) and Path(f"{path}.msk").exists()
    masked = any(page.get(Tag.NewSubfileType, 0) & _MASK_PAGE for page in pages)
    return Tiff(
        size=(tags[Tag.ImageWidth], tags[Tag.ImageLength]),
        suits_pillow=not is_deep and codec not in _NEWER_CODECS and (colour != _GREY or bands < 3),
        suits_opencv=is_plain
        and is_interleaved
        and is_deep
        and codec not in _NEWER_CODECS
        and not suits_gdal,
        has_alpha=any(tags.get(Tag.ExtraSamples, ())),
        has_mask=bool(masked or sidecar or _GDAL_NODATA in tags),
    )


def read_bands(file: IO[bytes]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The blue, green and red bands, or else the first three or the first; and where they hold data."""
    if not find_spec("rasterio"):
        raise SourceError(
            "it is damaged, or a kind of TIFF that needs an extra package: pip install rasterio"
        )
    with _open_dataset(file) as dataset:
        roles = [role.name for role in dataset.colorinterp]
        bands = [index for index, role in enumerate(roles, 1) if role != "alpha"]
        if {"blue", "green", "red"} <= set(roles):
            bands = [roles.index(role) + 1 for role in ("red", "green", "blue")]
        pixels = dataset.read(bands[2::-1] if len(bands) >= 3 else bands[:1])
        return np.moveaxis(pixels, 0, 2), dataset.dataset_mask() > 0


def read_mask(file: IO[bytes]) -> NDArray[np.bool_] | None:
    if not find_spec("rasterio"):
        log.warning("A TIFF's mask is ignored. To apply it, install an extra package: pip install rasterio")
        return None
    with _open_dataset(file) as dataset:
        return dataset.dataset_mask() > 0


@contextmanager
def _open_dataset(file: IO[bytes]) -> Iterator[Any]:
    import rasterio

    file.seek(0)
    with rasterio.open(_path_of(file) or file, driver="GTiff") as dataset:
        yield dataset


def _path_of(file: IO[bytes]) -> Path | None:
    name = getattr(file, "name", None)
    return Path(name).absolute() if isinstance(name, str) else None
