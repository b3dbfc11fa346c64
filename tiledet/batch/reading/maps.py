"""Maps: pictures that are georeferenced, masked or huge, which GDAL reads a window at a time."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledet.batch.reading.placement import Placement, read_placement
from tiledet.boxes import Flags, Rect, Size
from tiledet.errors import SourceError
from tiledet.files import read_status
from tiledet.frames import Image
from tiledet.sources.pictures.bands import Bands, choose_bands, choose_sample_shape, read_mask, read_planes
from tiledet.sources.pictures.decoders import MAX_PIXELS
from tiledet.sources.pictures.depth import Range, find_range, to_8_bits
from tiledet.sources.pictures.images import open_picture
from tiledet.sources.pictures.metadata import Metadata, read_metadata

INSTALL = "run `pip install rasterio`, which is tiledet's `geo` extra"
TIFF_SUFFIXES = (".tif", ".tiff")
MAX_MAP_PIXELS = 10**12  # 42,000 windows, and months of inference: a header that claims more is damaged

# Named, since some of GDAL's other drivers follow a file's links onto the network, whatever it is called.
_DRIVERS = dict.fromkeys(TIFF_SUFFIXES, "GTiff") | {".jp2": "JP2OpenJPEG"}
_SIDECAR_DRIVERS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}  # placed by a world file beside them
_GDAL_SETTINGS = {
    "GDAL_CACHEMAX": 128 * 2**20,  # by default it grows to a twentieth of the machine's memory
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # or each of a folder's files would list the whole folder
    "GDAL_TIFF_INTERNAL_MASK": "YES",
}
_BAND_ROWS = 256  # read at a time, so that the mask and the colours come from one decoding, in the cache
_BLANK_PX = 256  # a square this large of pure black or white is a margin; glare on a roof is smaller
_SPECK_PX = 15  # a smaller patch of the no-data value is a shadow or a highlight that happens to have it


class Map(NamedTuple):
    """All that the tables need of a map's file, read before its search begins."""

    size_wh: Size
    placement: Placement | None
    metadata: Metadata


def has_rasterio() -> bool:
    return find_spec("rasterio") is not None


def read_map(path: str, *, with_sidecars: bool) -> Map | None:
    """None for an ordinary picture."""
    suffix = Path(path).suffix.lower()
    if not (suffix in _DRIVERS or (with_sidecars and _has_world_file(Path(path)))) or not has_rasterio():
        return None
    try:
        with open_map(path) as dataset:
            pixels, flags = dataset.width * dataset.height, dataset.mask_flag_enums[0]
            is_masked = not {"all_valid", "alpha"} & {flag.name for flag in flags}
            is_special = suffix in _DRIVERS and (is_masked or dataset.count > 4 or pixels > MAX_PIXELS)
            placement = read_placement(dataset)
            if not (placement or is_special) or pixels > MAX_MAP_PIXELS:
                return None
            with open_picture(path) as file:
                return Map((dataset.width, dataset.height), placement, read_metadata(file))
    except SourceError:
        return None  # the reader of ordinary pictures will say what is wrong


def _has_world_file(path: Path) -> bool:
    """Asked first, to spare a card's every picture an opening by GDAL."""
    if (suffix := path.suffix.lower()) not in _SIDECAR_DRIVERS:
        return False
    ends = f"{suffix[:2]}{suffix[-1]}w", f"{suffix}w", ".wld"
    names = [str(path.with_suffix(each)) for end in ends for each in (end, end.upper())]
    return any(map(read_status, [*names, f"{path}.aux.xml"]))


@contextmanager
def open_dataset(path: str | Path, mode: str = "r", **profile: Any) -> Iterator[Any]:
    import rasterio

    # An absolute path is never taken for a URL.
    with rasterio.Env(**_GDAL_SETTINGS), rasterio.open(Path(path).absolute(), mode, **profile) as dataset:
        yield dataset


@contextmanager
def open_map(path: str) -> Iterator[Any]:
    """rasterio's data set. Whatever goes wrong in the block is put down to the file."""
    try:
        with open_dataset(path, driver=(_DRIVERS | _SIDECAR_DRIVERS)[Path(path).suffix.lower()]) as dataset:
            yield dataset
    except Exception as error:  # GDAL's errors have no public base class
        raise SourceError(f"Cannot read {path}: {str(error.__cause__ or error).rstrip('.')}.") from None


def read_window(path: str, window: Rect) -> tuple[Image, Flags]:
    """The window's pixels, and where they hold data."""
    x1, y1, x2, y2 = window
    image, opaque = np.zeros((y2 - y1, x2 - x1, 3), np.uint8), np.zeros((y2 - y1, x2 - x1), bool)
    with open_map(path) as dataset:
        bands, value_range = _survey(path, Path(path).stat().st_mtime_ns)
        for top in range(y1, y2, _BAND_ROWS):
            rows, strip = (
                np.s_[top - y1 : top - y1 + _BAND_ROWS],
                ((top, min(top + _BAND_ROWS, y2)), (x1, x2)),
            )
            opaque[rows] = read_mask(dataset, bands, window=strip)
            if opaque[rows].any():
                image[rows] = _to_bgr(planes := read_planes(dataset, bands, window=strip), value_range)
                if planes.dtype.kind == "f":
                    opaque[rows] &= np.isfinite(planes).all(axis=0)
        if dataset.nodata is not None:
            kernel = np.ones((_SPECK_PX, _SPECK_PX), np.uint8)
            opaque = cv2.morphologyEx(opaque.view(np.uint8), cv2.MORPH_CLOSE, kernel).view(bool)
    return image, opaque


def drop_blank_margins(image: Image, opaque: Flags) -> None:
    """Many mosaics have plain black or white round them, and no mask that says so."""
    for top, left in itertools.product(*(range(0, side, _BLANK_PX) for side in opaque.shape)):
        square = np.s_[top : top + _BLANK_PX, left : left + _BLANK_PX]
        value = image[top, left, 0]
        if value in (0, 255) and opaque[square].any() and (image[square] == value).all():
            opaque[square] = False


def _to_bgr(planes: NDArray[Any], value_range: Range | None) -> NDArray[Any]:
    shallow = [to_8_bits(plane, value_range) if value_range else plane for plane in planes]
    return cv2.merge(shallow * (3 // len(shallow)))


@lru_cache(maxsize=4)
def _survey(path: str, changed_ns: int) -> tuple[Bands, Range | None]:
    """The bands, and the values for black and white in deep pixels: chosen once for all windows."""
    with open_map(path) as dataset:
        bands = choose_bands(dataset)
        if dataset.dtypes[0] == "uint8" or dataset.colorinterp[0].name == "palette":
            return bands, None
        shape = choose_sample_shape(dataset)
        sample = read_planes(dataset, bands, out_shape=shape).transpose(1, 2, 0)
        return bands, find_range(sample, read_mask(dataset, bands, out_shape=shape))
