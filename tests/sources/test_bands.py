"""TIFFs' bands, and the places of a picture that hold no data."""

import sys

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
import PIL.TiffImagePlugin
import pytest

from tests.sources.test_images import (  # noqa: F401
    BGR,
    GREY,
    GREY_BGR,
    RGB,
    assert_like,
    nothing_reaches_the_terminal,
    png_with,
    pytestmark,
    saved,
)
from tiledet import SourceError
from tiledet.sources.pictures.images import read_frame, read_image


def write_tiff(path, pixels, mask=None, **options):
    """As GDAL writes it."""
    rasterio = pytest.importorskip("rasterio")
    height, width, count = pixels.shape
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(1, 0, 500_000, 0, -1, 0)}
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=pixels.dtype, **place, **options
    ) as file:
        file.write(pixels.transpose(2, 0, 1))
        if mask is not None:
            file.write_mask(mask)
    return path


RGB_16 = RGB.astype(np.uint16) << 8


@pytest.mark.parametrize(
    ("pixels", "options", "expected"),
    [
        (RGB, {"compress": "webp", "webp_lossless": True}, BGR),
        (RGB, {"compress": "zstd", "tiled": True, "bigtiff": "yes"}, BGR),
        (RGB, {"compress": "lerc"}, BGR),
        (RGB, {"compress": "lzw", "interleave": "band"}, BGR),
        (RGB, {"photometric": "minisblack"}, BGR),
        (RGB_16, {}, BGR),
        (RGB_16, {"photometric": "rgb", "endianness": "big", "compress": "deflate", "predictor": 2}, BGR),
        (RGB_16, {"photometric": "rgb", "interleave": "band"}, BGR),
        (RGB_16 >> 4, {"photometric": "rgb", "nbits": 12}, BGR),
        (RGB / np.float32(255), {"photometric": "rgb"}, BGR),
        (RGB.astype(np.float64), {}, BGR),
        (GREY[..., None].astype(np.int16), {"compress": "lzw"}, GREY_BGR),
        (RGB, {"bigtiff": "yes", "endianness": "big"}, BGR),
        (np.dstack([255 - RGB, 0 * GREY]) * np.uint16(257), {"photometric": "cmyk"}, BGR),
        (~(GREY[..., None] * np.uint16(256)), {"photometric": "miniswhite"}, GREY_BGR),
        (GREY[..., None].astype(np.complex64) * 1j, {}, GREY_BGR),
        (GREY[..., None].astype(np.uint32), {}, GREY_BGR),
        (np.dstack([GREY, 255 - GREY]), {}, GREY_BGR),
        (np.dstack([RGB, GREY, GREY]), {}, BGR),
        (np.dstack([RGB_16] * 3), {"interleave": "band"}, BGR),
    ],
)
def test_tiffs_as_gdal_writes_them(tmp_path, pixels, options, expected):
    path = write_tiff(tmp_path / "a.tif", pixels, **options)
    for form in (path, path.read_bytes()):
        assert_like(read_image(form), expected)


@pytest.mark.parametrize("bits", [3, 6, 7])
def test_a_tiff_of_fewer_than_8_bits_is_not_dark(tmp_path, bits):
    path = write_tiff(tmp_path / "a.tif", RGB >> (8 - bits), nbits=bits)
    assert_like(read_image(path), np.rint((BGR >> (8 - bits)) * (255 / (2**bits - 1))))


def test_without_rasterio_a_plain_geotiff_is_read_and_another_says_what_it_needs(tmp_path, monkeypatch):
    plain = write_tiff(tmp_path / "plain.tif", RGB_16, photometric="rgb")
    thermal = write_tiff(tmp_path / "thermal.tif", GREY[..., None].astype(np.float32))
    others = [
        write_tiff(tmp_path / "webp.tif", RGB, compress="webp"),
        write_tiff(tmp_path / "12 bits.tif", RGB_16 >> 4, photometric="rgb"),
        write_tiff(tmp_path / "planes.tif", RGB_16, interleave="band"),
    ]
    monkeypatch.setitem(sys.modules, "rasterio", None)
    assert_like(read_image(plain), BGR)
    assert_like(read_image(thermal), GREY_BGR)
    for path in others:
        with pytest.raises(SourceError, match="pip install rasterio"):
            read_image(path)


LEFT = np.broadcast_to(np.arange(128) < 64, GREY.shape)
ALPHA = LEFT * np.uint8(255)


@pytest.mark.parametrize(
    "make",
    [
        lambda path: saved(PIL.Image.fromarray(np.dstack([RGB, ALPHA])), "PNG"),
        lambda path: saved(PIL.Image.fromarray(np.dstack([RGB, ALPHA])), "WEBP", lossless=True),
        lambda path: saved(PIL.Image.fromarray(np.dstack([RGB, ALPHA])).quantize(4), "PNG"),
        lambda path: PIL.Image.fromarray(np.dstack([RGB, ALPHA])),
        lambda path: cv2.imencode(".png", np.dstack([BGR, ALPHA]).astype(np.uint16) * 257)[1].tobytes(),
        lambda path: write_tiff(path, np.dstack([RGB, ALPHA])),
        lambda path: write_tiff(path, RGB, mask=ALPHA),
        lambda path: write_tiff(path, RGB * LEFT[..., None], nodata=0),
        lambda path: write_tiff(path, np.where(LEFT[..., None], RGB / 255, np.nan)),
        lambda path: write_tiff(path, np.where(LEFT[..., None], RGB / 255, -9999), nodata=-9999),
    ],
)
def test_places_without_data_are_marked(tmp_path, make):
    frame = read_frame(make(tmp_path / "a.tif"), "a")
    assert np.array_equal(frame.opaque, LEFT)
    assert_like(frame.image[:, :64].copy(), BGR[:, :64])


@pytest.mark.parametrize("alpha", [0, 255])
def test_an_alpha_that_is_the_same_everywhere_marks_nothing(alpha):
    picture = PIL.Image.fromarray(np.dstack([RGB, np.full_like(GREY, alpha)]))
    assert read_frame(saved(picture, "PNG"), "a").opaque is None


def test_a_16_bit_png_is_turned_with_its_alpha():
    exif = PIL.Image.Exif()
    exif[274] = 6
    stored = np.rot90(np.dstack([BGR, ALPHA])) * np.uint16(257)
    frame = read_frame(png_with(stored, b"eXIf", exif.tobytes()[6:]), "a")
    assert np.array_equal(frame.opaque, LEFT) and np.array_equal(frame.image[:, :64], BGR[:, :64])


@pytest.mark.parametrize(
    "options", [{"photometric": "rgb", "alpha": "no"}, {}], ids=["plain", "tagged alpha"]
)
def test_infrared_is_no_mask(tmp_path, options):
    infrared = np.random.default_rng(0).integers(1, 200, GREY.shape, np.uint8)
    infrared[:, :32] = 0  # water
    path = write_tiff(tmp_path / "a.tif", np.dstack([RGB, infrared]) * LEFT[..., None], nodata=0, **options)
    assert np.array_equal(read_frame(path, "a").opaque, LEFT)


def describe(path, *names):
    with pytest.importorskip("rasterio").open(path, "r+") as dataset:
        dataset.descriptions = names
    return path


@pytest.mark.parametrize(
    ("pixels", "options", "names"),
    [
        (np.dstack([RGB, ALPHA]).astype(np.float32), {"photometric": "rgb", "alpha": "yes"}, [None] * 4),
        (np.dstack([RGB, ALPHA]).astype(np.int16), {}, [None, None, None, "Alpha"]),
        (np.dstack([RGB, ALPHA]), {"nodata": 1}, [None] * 4),
        (np.dstack([RGB, ALPHA, GREY]), {"photometric": "rgb", "alpha": "yes"}, [None] * 5),
    ],
)
def test_alpha_of_any_type_and_in_any_place_is_a_mask(tmp_path, pixels, options, names):
    path = describe(write_tiff(tmp_path / "a.tif", pixels, **options), *names)
    assert np.array_equal(read_frame(path, "a").opaque, LEFT)


@pytest.mark.parametrize(
    ("pixels", "names"),
    [
        (BGR, ["Blue", "Green", "Red"]),
        (BGR, ["B", "G", "R"]),
        (np.dstack([BGR, ALPHA]), ["blue", "green", "red", "NIR"]),
        (np.dstack([GREY, BGR]).astype(np.uint16), ["Red edge", "B2 Blue", "Band 3: Green", "Red (668 nm)"]),
    ],
)
def test_bands_are_found_by_their_descriptions(tmp_path, pixels, names):
    frame = read_frame(describe(write_tiff(tmp_path / "a.tif", pixels), *names), "a")
    assert np.array_equal(frame.image, BGR) and frame.opaque is None


@pytest.mark.parametrize("orientation", range(1, 9))
def test_gdal_and_pillow_turn_a_tiff_alike(orientation):
    plain, masked = (
        saved(PIL.Image.fromarray(RGB), "TIFF", tiffinfo={274: orientation} | tags)
        for tags in ({}, {42113: "1"})
    )
    assert_like(read_image(masked), read_image(plain))


@pytest.mark.parametrize("kind", ["uint16", "int16", "int32", "float32"])
@pytest.mark.parametrize("endianness", ["little", "big"])
@pytest.mark.parametrize("compress", ["none", "lzw"])
def test_deep_grey(tmp_path, kind, endianness, compress):
    path = write_tiff(
        tmp_path / "a.tif", GREY[..., None].astype(kind), endianness=endianness, compress=compress
    )
    assert_like(read_image(path), GREY_BGR)


def test_further_pages_are_told_of(caplog):
    first, second = PIL.Image.fromarray(RGB), PIL.Image.fromarray(BGR)
    assert_like(read_image(saved(first, "TIFF", save_all=True, append_images=[second])), BGR)
    assert "several pages" in caplog.text
