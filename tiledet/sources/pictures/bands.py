"""Which bands of a rasterio data set are its colours, and where it holds data."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_SAMPLE_PX = 1024  # the side of an overview that stands for the whole picture
_COLOURS = ("red", "green", "blue")
_ROLES_BY_NAME = {name: name for name in (*_COLOURS, "alpha")} | {name[0]: name for name in _COLOURS}
_FILLER = re.compile(r"band|channel|reflectance|nm|\bs?r?_?b\d+|[^a-z]")  # as in "B4 Red (665 nm)"


class Bands(NamedTuple):
    """Bands are numbered from 1."""

    colours: list[int]  # blue, green and red, or one of grey
    alpha: int | None


def choose_bands(dataset: Any) -> Bands:
    """By their descriptions, or else their tags, or else their order.

    Descriptions come first, since GDAL tags any three or four bands of bytes as red, green, blue and alpha.
    """
    names = [_FILLER.sub("", (text or "").lower()) for text in dataset.descriptions]
    described = [_ROLES_BY_NAME.get(name) for name in names]
    tagged = [role.name for role in dataset.colorinterp]
    alpha = None
    if "alpha" in described[1:]:
        alpha = described.index("alpha", 1) + 1
    elif "alpha" in tagged[1:]:
        band = tagged.index("alpha", 1) + 1
        is_infrared = re.search("nir|infrared|edge|thermal|^ir$", names[band - 1])
        if not is_infrared and (dataset.nodata is None or _looks_like_alpha(dataset, band)):
            alpha = band
    for roles in (described, tagged):
        if set(_COLOURS) <= set(roles):
            return Bands([roles.index(colour) + 1 for colour in reversed(_COLOURS)], alpha)
    others = [band for band in dataset.indexes if band != alpha]
    return Bands(others[2::-1] if len(others) >= 3 else others[:1], alpha)


def _looks_like_alpha(dataset: Any, band: int) -> bool:
    """Beside a no-data value, the tag may be GDAL's default on infrared. True alpha is mostly all or none."""
    sample = dataset.read(band, out_shape=choose_sample_shape(dataset))
    seen = sample[sample > 0]
    return bool(seen.size) and np.mean(seen == seen.max()) > 0.5


def choose_sample_shape(dataset: Any) -> tuple[int, int]:
    return min(dataset.height, _SAMPLE_PX), min(dataset.width, _SAMPLE_PX)


def read_planes(dataset: Any, bands: Bands, **where: Any) -> NDArray[Any]:
    """One plane of grey, or three of blue, green and red, as deep as the file has them."""
    if dataset.colorinterp[0].name == "palette":
        colours = np.array([colour[2::-1] for colour in dataset.colormap(1).values()], np.uint8)
        return colours.T.take(dataset.read(1, **where), axis=1, mode="clip")
    planes: NDArray[Any] = dataset.read(bands.colours, **where)
    if planes.dtype.kind == "c":  # radar
        planes = np.abs(planes)
    bits = int(dataset.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8))
    if planes.dtype == np.uint8 and bits < 8:
        planes = np.linspace(0, 255, 2**bits).round().astype(np.uint8).take(planes, mode="clip")
    if dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES":
        planes = -planes if planes.dtype.kind == "f" else ~planes
    return planes


def read_mask(dataset: Any, bands: Bands, **where: Any) -> NDArray[np.bool_]:
    """True where any band holds data, and alpha is not zero.

    rasterio's `dataset_mask` takes any fourth band for the mask, and GDAL heeds alpha only in a file of two
    or four bands, of 8 or 16 bits, that has no other mask.
    """
    first, *others = (band for band in dataset.indexes if band != bands.alpha)
    opaque: NDArray[np.bool_] = dataset.read_masks(first, **where) > 0
    flags = {flag.name for flag in dataset.mask_flag_enums[first - 1]}
    if "alpha" in flags:  # GDAL's choice of band, which need not be ours
        opaque[:] = True
    for band in () if "per_dataset" in flags else others:
        if not opaque.all():
            opaque |= dataset.read_masks(band, **where) > 0
    return opaque & (dataset.read(bands.alpha, **where) > 0) if bands.alpha else opaque
