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
_PREVIEW_PAGE, _MASK_PAGE = 1, 4  # bits of NewSubfileType
_MOST_PAGES = 32  # that are looked at; a full set of overviews with their masks has fewer
_GREY, _RGB = 1, 2  # of PhotometricInterpretation; higher values are palettes and other colours
_UNSIGNED, _SIGNED, _FLOAT = 1, 2, 3  # of SampleFormat
_WEBP, _LERC, _JPEG_XL = (50001,), (34887,), (50002, 52546)  # of Compression; Pillow's wheels have none
_OPENCV_CODECS = (1, 5, 7, 8, 32773, 32946, *_WEBP)  # none, LZW, JPEG, Deflate, PackBits, Deflate again
_OPENCV_SAMPLES = {(_UNSIGNED, 8), (_UNSIGNED, 16), (_SIGNED, 16), (_SIGNED, 32), (_FLOAT, 32), (_FLOAT, 64)}


@dataclass(frozen=True)
class Tiff:
    """What the header says of the main picture, and so which library reads it correctly."""

    page: int
    size: tuple[int, int]
    suits_pillow: bool
    suits_opencv: bool
    has_alpha: bool
    has_mask: bool  # or a value that stands for no data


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
    is_plain = (colour, bands) in ((_GREY, 1), (_RGB, 3), (_RGB, 4))
    is_interleaved = bands == 1 or tags.get(Tag.PlanarConfiguration, 1) == 1
    # OpenCV prints a warning for each tag that it does not know, and GDAL adds such tags to these files.
    prefers_gdal = (_GEO_KEYS in tags or codec in _WEBP) and find_spec("rasterio")
    sidecar = (path := _path_of(file)) and Path(f"{path}.msk").exists()
    return Tiff(
        page=main,
        size=(tags[Tag.ImageWidth], tags[Tag.ImageLength]),
        suits_pillow=(is_shallow or colour > _RGB)
        and codec not in (*_WEBP, *_LERC, *_JPEG_XL)
        and not is_big_endian_bigtiff,
        suits_opencv=is_plain
        and is_interleaved
        and (sample_format, bits) in _OPENCV_SAMPLES
        and codec in _OPENCV_CODECS
        and not (main or prefers_gdal),
        has_alpha=any(tags.get(Tag.ExtraSamples, ())),
        has_mask=bool(any(kind & _MASK_PAGE for kind in kinds) or sidecar or _GDAL_NODATA in tags),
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


def read_bands(file: IO[bytes], header: Tiff) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Grey or BGR pixels, and where they hold data."""
    if header.page:
        raise SourceError("its first page is only a preview. Save the full picture as a file of its own.")
    if not find_spec("rasterio"):
        raise SourceError(
            "it is damaged, or a kind of TIFF that needs an extra package: pip install rasterio"
        )
    with _open_dataset(file) as dataset:
        return np.moveaxis(read_planes(dataset), 0, 2), dataset.dataset_mask() > 0


def read_planes(dataset: Any, **where: Any) -> NDArray[Any]:
    """Blue, green and red where rasterio's data set names them; else its first three bands, or its first."""
    roles = [role.name for role in dataset.colorinterp]
    if roles[0] == "palette":
        colours = np.array([colour[2::-1] for colour in dataset.colormap(1).values()], np.uint8)
        return colours.T.take(dataset.read(1, **where), axis=1, mode="clip")
    bands = [index for index, role in enumerate(roles, 1) if role != "alpha"] or [1]
    if {"blue", "green", "red"} <= set(roles):
        bands = [roles.index(role) + 1 for role in ("red", "green", "blue")]
    planes: NDArray[Any] = dataset.read(bands[2::-1] if len(bands) >= 3 else bands[:1], **where)
    if planes.dtype.kind == "c":  # radar
        planes = np.abs(planes)
    bits = int(dataset.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8))
    if planes.dtype == np.uint8 and bits < 8:
        planes = np.linspace(0, 255, 2**bits).round().astype(np.uint8).take(planes, mode="clip")
    if dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES":
        planes = -planes if planes.dtype.kind == "f" else ~planes
    return planes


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
