import array

import av
import cv2
import numpy as np
import pytest
from conftest import ROOT, to_image
from sensor_msgs.msg import CompressedImage, Image

from tiledet import SourceError
from tiledet_ros.images import to_array

# Grass, a bison and sky, so that swapped colours show.
BGR = cv2.resize(
    cv2.imread(str(ROOT / "docs/sample.jpg"))[390:870, 500:1140], (64, 48), interpolation=cv2.INTER_AREA
)
SMOOTH = cv2.GaussianBlur(BGR, (0, 0), 3)


def assert_close(pixels, expected=SMOOTH):
    assert pixels.shape == expected.shape
    assert np.abs(pixels - expected.astype(float)).mean() < 4


def by_ffmpeg(pixel_format, encoding, padding):
    """The planes as another program lays them out, with `padding` pixels after each row."""
    wide = np.pad(SMOOTH, ((0, 0), (0, padding), (0, 0)), "edge")
    encoder = av.CodecContext.create("rawvideo", "w")
    encoder.height, encoder.width, encoder.pix_fmt = *wide.shape[:2], pixel_format
    (packet,) = encoder.encode(av.VideoFrame.from_ndarray(wide, "bgr24"))
    step = wide.shape[1] if encoding.startswith("nv") else packet.size // 48
    return Image(height=48, width=64, encoding=encoding, step=step, data=array.array("B", bytes(packet)))


def to_mosaic(pattern):
    mosaic = np.zeros((48, 64), np.uint8)
    for (row, column), colour in zip(np.ndindex(2, 2), pattern, strict=True):
        mosaic[row::2, column::2] = SMOOTH[row::2, column::2, "bgr".index(colour)]
    return mosaic


def compress(pixels, suffix, named):
    return CompressedImage(format=named, data=array.array("B", cv2.imencode(suffix, pixels)[1].tobytes()))


@pytest.mark.parametrize("padding", [0, 6])
@pytest.mark.parametrize(
    ("encoding", "pixel_format"),
    [
        ("bgr8", "bgr24"),
        ("8UC3", "bgr24"),
        ("rgb8", "rgb24"),
        ("bgra8", "bgra"),
        ("rgba8", "rgba"),
        ("yuv422", "uyvy422"),
        ("uyvy", "uyvy422"),
        ("yuv422_yuy2", "yuyv422"),
        ("yuyv", "yuyv422"),
        ("nv12", "nv12"),
        ("nv21", "nv21"),
        ("nv24", "nv24"),
    ],
)
def test_colour_encodings(encoding, pixel_format, padding):
    assert_close(to_array(by_ffmpeg(pixel_format, encoding, padding))[..., :3])


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_mosaics(pattern):
    mosaic = to_mosaic(pattern)
    assert_close(to_array(to_image(mosaic, f"bayer_{pattern}8")))
    assert_close(to_array(to_image(mosaic * np.uint16(257), f"bayer_{pattern}16")) / 257)
    assert_close(to_array(compress(mosaic, ".png", f"bayer_{pattern}8; png compressed ")))


@pytest.mark.parametrize(
    ("encoding", "dtype"),
    [("mono8", "u1"), ("mono16", "<u2"), ("mono16", ">u2"), ("16UC1", "<u2"), ("32FC1", ">f4")],
)
def test_grey_keeps_its_values_in_either_byte_order(encoding, dtype):
    grey = SMOOTH[..., 1]
    pixels = to_array(to_image(grey.astype(dtype), encoding, is_bigendian=int(dtype[0] == ">")))
    assert pixels.dtype.isnative and (pixels[..., 0] == grey).all()


@pytest.mark.parametrize(
    ("stored", "suffix", "named"),
    [
        (SMOOTH, ".jpg", "jpeg"),
        (SMOOTH, ".jpg", ""),
        (SMOOTH, ".jpg", "rgb8; jpeg compressed bgr8"),
        (SMOOTH[..., ::-1], ".png", "rgb8; png compressed rgb8"),
    ],
)
def test_compressed_images(stored, suffix, named):
    assert_close(to_array(compress(stored, suffix, named)))


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (Image(), "empty"),
        (CompressedImage(format="jpeg"), "empty"),
        (CompressedImage(format="h264", data=b"\0\0\0\1gB"), "'h264'"),
        (to_image(BGR, "64FC3"), "'64FC3'"),
        (to_image(BGR, height=49), "no bgr8 image of 64 x 49"),
        (to_image(BGR, step=0), "rows of 0"),
        (to_image(BGR, "bgra8"), "no bgra8 image"),
        (to_image(BGR, "rgb8", width=0), "0 x 48"),
        (to_image(BGR, "yuyv", width=63), "no yuyv image"),
        (to_image(BGR[..., 0], "nv12"), "no nv12 image"),
        (to_image(BGR, "nv12", height=0), "no nv12 image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_picture_is_refused_with_the_cause(image, cause):
    with pytest.raises(SourceError, match=cause):
        to_array(image)
