import errno
import io
import os
import struct
import subprocess
import sys
import warnings
import zlib

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
import PIL.TiffImagePlugin
import pytest

from tests.support.servers import ffmpeg
from tiledet import SettingError, SourceError, TiledetError
from tiledet.sources.opening import open_source, pictures_in
from tiledet.sources.pictures.decoders import MAX_BYTES, TooLargeError
from tiledet.sources.pictures.images import read_frame, read_image, write_image

# Four flat quarters, wider than tall: any flip, turn or swap of channels shows.
QUARTERS = np.array([[[250, 20, 30], [40, 230, 50]], [[10, 60, 240], [200, 200, 200]]], np.uint8)
BGR = QUARTERS.repeat(48, 0).repeat(64, 1)
RGB = np.ascontiguousarray(BGR[..., ::-1])
GREY = np.ascontiguousarray(BGR[..., 0])
GREY_BGR = np.dstack([GREY] * 3)

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:Corrupt EXIF", "ignore:Image size", "ignore:The dataset's nodata attribute"
)


@pytest.fixture(autouse=True)
def nothing_reaches_the_terminal(capfd):
    yield
    assert tuple(capfd.readouterr()) == ("", "")


def saved(picture, kind, **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def assert_like(image, expected, tolerance=0):
    assert (image.shape, image.dtype, image.flags.c_contiguous) == (expected.shape, np.uint8, True)
    assert np.abs(image.astype(int) - expected).mean() <= tolerance


@pytest.mark.parametrize(
    ("name", "mode", "kind", "options", "tolerance"),
    [
        ("plain.jpg", "RGB", "JPEG", {"quality": 95}, 3),
        ("progressive.JPEG", "RGB", "JPEG", {"progressive": True}, 4),
        ("cmyk.jpg", "CMYK", "JPEG", {"quality": 95}, 3),
        ("really a png.jpg", "RGB", "PNG", {}, 0),
        ("двор 庭 100%.PNG", "RGBA", "PNG", {}, 0),
        ("palette.png", "P", "PNG", {"transparency": b"\xff\x80\xff\xff"}, 0),
        ("a.webp", "RGBA", "WEBP", {"lossless": True}, 0),
        ("a.tif", "RGB", "TIFF", {"compression": "tiff_lzw"}, 0),
        ("cmyk.tiff", "CMYK", "TIFF", {}, 0),
        ("a.bmp", "RGB", "BMP", {}, 0),
        ("a.gif", "P", "GIF", {}, 0),
        ("a.ppm", "RGB", "PPM", {}, 0),
        ("a.jp2", "RGB", "JPEG2000", {}, 0),
        ("a.avif", "RGB", "AVIF", {}, 4),
        (
            "two views.jpg",
            "RGB",
            "MPO",
            {"save_all": True, "append_images": [PIL.Image.new("RGB", (8, 8))]},
            4,
        ),
    ],
)
def test_a_file_its_bytes_and_its_pillow_image_give_the_picture(
    tmp_path, name, mode, kind, options, tolerance
):
    picture = PIL.Image.fromarray(RGB)
    encoded = saved(picture.quantize(4) if mode == "P" else picture.convert(mode), kind, **options)
    (tmp_path / name).write_bytes(encoded)
    for form in (tmp_path / name, str(tmp_path / name), encoded, PIL.Image.open(io.BytesIO(encoded))):
        assert_like(read_image(form, "rgb"), BGR, tolerance)  # the colour order speaks of arrays alone


@pytest.mark.parametrize("suffix", ["tga", "pfm", "hdr", "exr"])
def test_a_rare_format_is_a_still_and_not_a_video_of_one_frame(tmp_path, suffix):
    (folder := tmp_path / "card").mkdir()
    (folder / "envi.hdr").write_text("ENVI\nsamples = 128\n")
    path = folder / f"a.{suffix}"
    if suffix in ("pfm", "hdr"):
        cv2.imwrite(str(path), BGR.astype(np.float32))  # far above 1, where a conversion would clip
    else:
        write_image(tmp_path / "a.png", BGR)
        ffmpeg("-i", tmp_path / "a.png", path)
    assert_like(read_image(path), BGR, 1)
    assert open_source(path).kind == "stills" and pictures_in(folder) == [path]
    with pytest.raises(SourceError, match=r"over (the limit of )?0\.01 megapixels"):
        read_image(path, max_pixels=10_000)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 4}])
def test_a_jpeg_may_lack_its_end_marker_but_not_its_end(options):
    whole = saved(PIL.Image.effect_noise((200, 200), 50).convert("RGB"), "JPEG", **options)
    for missing in (1, 2):
        assert_like(read_image(whole[:-missing]), read_image(whole))
    for length in (len(whole) - 100, len(whole) // 3, whole.rfind(b"\xff\xd3") % 5000):
        with pytest.raises(SourceError, match="cut short"):
            read_image(whole[:length])


@pytest.mark.parametrize(("kind", "is_told"), [("GIF", True), ("PNG", True), ("WEBP", True), ("MPO", False)])
def test_an_animation_is_told_of(tmp_path, caplog, kind, is_told):
    first, second = PIL.Image.fromarray(RGB), PIL.Image.fromarray(BGR)
    first.save(tmp_path / "a", kind, save_all=True, append_images=[second])
    assert_like(read_image(tmp_path / "a"), BGR, 5)
    assert (f"{tmp_path / 'a'} is animated" in caplog.text) == is_told


@pytest.mark.parametrize(("mode", "kind"), [("L", "PNG"), ("LA", "PNG"), ("L", "TIFF")])
def test_grey(mode, kind):
    assert_like(read_image(saved(PIL.Image.fromarray(GREY).convert(mode), kind)), GREY_BGR)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(kind, orientation):
    stored = [BGR, BGR[:, ::-1], BGR[::-1, ::-1], BGR[::-1]]
    stored += [BGR.swapaxes(0, 1), np.rot90(BGR), BGR[::-1, ::-1].swapaxes(0, 1), np.rot90(BGR, -1)]
    exif = PIL.Image.Exif()
    exif[274] = orientation
    encoded = saved(PIL.Image.fromarray(stored[orientation - 1][..., ::-1]), kind, exif=exif)
    assert_like(read_image(encoded), BGR, 5)
    assert_like(read_image(PIL.Image.open(io.BytesIO(encoded))), BGR, 5)
    assert_like(read_image(PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(encoded)))), BGR, 5)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize(
    "exif", [b"Exif\0\0II*\0\x08\0\0\0\xff\xff\x12\x01", b"Exif\0\0nonsense", b"Exif\0\0II*\0"]
)
def test_broken_exif_does_not_spoil_the_picture(kind, exif):
    assert_like(read_image(saved(PIL.Image.fromarray(RGB), kind, exif=exif)), BGR, 5)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("expected", [BGR, GREY], ids=["colour", "grey"])
def test_sensor_depths_in_16_bit_files_and_arrays(bits, expected):
    deep = expected.astype(np.uint16) << (bits - 8)
    forms = [deep, deep.astype(">u2"), deep.astype(np.int64), cv2.imencode(".png", deep)[1].tobytes()]
    forms.append(cv2.imencode(".pnm", deep)[1].tobytes())
    forms.append(cv2.imencode(".jp2", deep, [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000])[1].tobytes())
    for compression in (1, 5):  # none and LZW
        forms.append(cv2.imencode(".tif", deep, [cv2.IMWRITE_TIFF_COMPRESSION, compression])[1].tobytes())
    for form in forms:
        assert_like(read_image(form), BGR if expected is BGR else GREY_BGR)


def test_heic_is_read_upright_or_the_message_says_what_to_install(tmp_path, monkeypatch):
    pillow_heif = pytest.importorskip("pillow_heif")
    exif = PIL.Image.Exif()
    exif[274] = 6
    pillow_heif.from_pillow(PIL.Image.fromarray(np.rot90(RGB))).save(tmp_path / "a.HEIC", exif=exif.tobytes())
    assert_like(read_image(tmp_path / "a.HEIC"), BGR, 5)
    assert_like(read_image((tmp_path / "a.HEIC").read_bytes()), BGR, 5)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(SourceError, match=r"a\.HEIC: HEIC needs .* pip install pillow-heif"):
        read_image(tmp_path / "a.HEIC")


@pytest.mark.parametrize(
    ("array", "color", "expected"),
    [
        (RGB, "RGB", BGR),
        (RGB[..., ::-1], "bgr", BGR),
        (np.asfortranarray(BGR), "bgr", BGR),
        (BGR.repeat(2, 1)[:, ::2], "bgr", BGR),
        (np.frombuffer(RGB.tobytes(), np.uint8).reshape(RGB.shape), "rgb", BGR),  # read-only
        (np.dstack([BGR, 0 * GREY]), "bgr", BGR),
        (np.dstack([RGB, GREY]), "rgb", BGR),  # picamera2's default
        (np.dstack([BGR.astype(np.uint16) << 4, np.full(GREY.shape, 65535, np.uint16)]), "bgr", BGR),
        (GREY, "bgr", GREY_BGR),
        (GREY[..., None], "rgb", GREY_BGR),
        (RGB / 255, "rgb", BGR),
        (BGR.astype(np.float32), "bgr", BGR),
        ((BGR / 255).astype(np.float16), "bgr", BGR),
    ],
)
def test_arrays(array, color, expected):
    before = array.copy()
    assert_like(read_image(array, color), expected)
    assert np.array_equal(array, before)


@pytest.mark.parametrize(
    ("image", "words"),
    [
        (None, "NoneType is not a picture"),  # what cv2.imread gives for a missing file
        (np.full((4, 4), np.nan), "not numbers"),
        (np.full((4, 4), "a"), "cannot be read"),
        (BGR.transpose(2, 0, 1), r"shape \(3, 96, 128\)"),
        (BGR[None], "not a picture"),
        (BGR[:0], "not a picture"),
        (b"", "it is empty"),
        (b"<html>", "not a picture in a known format"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not a picture in a known format"),
    ],
)
def test_what_is_not_a_picture_is_refused(image, words):
    with pytest.raises(SourceError, match=words):
        read_image(image)


def test_an_unknown_colour_order():
    with pytest.raises(SettingError, match="'yuv'"):
        read_image(BGR, "yuv")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP"])
def test_a_file_that_is_cut_short_is_named(tmp_path, kind):
    encoded = saved(PIL.Image.effect_noise((200, 200), 50).convert("RGB"), kind)
    (tmp_path / "cut").write_bytes(encoded[: len(encoded) // 2])
    with pytest.raises(SourceError, match="cut: it is damaged or cut short"):
        read_image(tmp_path / "cut")


def test_a_damaged_compressed_tiff_is_refused(capfd):
    encoded = saved(PIL.Image.effect_noise((200, 200), 50), "TIFF", compression="tiff_lzw")
    with pytest.raises(SourceError, match="damaged"):
        read_image(encoded[:1000] + b"\xff" * 1000 + encoded[2000:])
    capfd.readouterr()  # libtiff prints a line of its own


def test_paths_that_are_not_files(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    for name, words in [("absent.jpg", "No such file"), ("", "Is a directory"), ("pipe.jpg", "pipe")]:
        with pytest.raises(SourceError, match=f"{name}: .*{words}"):
            read_image(tmp_path / name)


def png_that_claims(width, height):
    encoded = saved(PIL.Image.new("RGB", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + encoded[24:29]
    return encoded[:12] + header + struct.pack(">I", zlib.crc32(header)) + encoded[33:]


@pytest.mark.parametrize("side", [13_300, 60_000])  # under and over Pillow's own limit
def test_too_many_pixels_are_refused_from_the_header(side):
    with pytest.raises(TooLargeError, match="175 megapixels"):
        read_image(png_that_claims(side, side))  # decoding it would say "damaged"


def test_a_lower_limit_holds_for_every_form():
    for form in (BGR, PIL.Image.fromarray(RGB), png_that_claims(128, 96)):
        with pytest.raises(TooLargeError, match="128 x 96"):
            read_image(form, max_pixels=10_000)


def test_too_many_bytes_are_refused_unread(tmp_path):
    with (tmp_path / "a.tif").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(TooLargeError, match="2 GB"):
        read_image(tmp_path / "a.tif")


def test_100_megapixels_are_read_in_memory_proportional_to_them(tmp_path):
    picture = PIL.Image.new("L", (10_000, 10_000), 7)
    picture.putpixel((9_999, 9_998), 200)
    picture.save(tmp_path / "ortho.tif", compression="packbits")
    script = """
import re, sys
from tiledet.sources.pictures.images import read_image
image = read_image(sys.argv[1])
print(*image[9_998, 9_999], re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    *pixel, peak_kb = subprocess.check_output(
        [sys.executable, "-Wignore", "-c", script, tmp_path / "ortho.tif"]
    ).split()
    assert pixel == [b"200"] * 3
    assert int(peak_kb) < 600_000  # 100 MB for Pillow's grey and 300 MB for the result


def test_a_warning_filter_that_is_set_during_decoding_is_kept():
    class Meddling(io.BytesIO):
        def read(self, *size):
            seen.append(list(warnings.filters))
            warnings.filterwarnings("ignore", "set meanwhile")
            return super().read(*size)

    seen, before = [], list(warnings.filters)
    assert_like(read_image(Meddling(saved(PIL.Image.fromarray(RGB), "PNG"))), BGR)
    assert seen[0] == before == warnings.filters[1:]


def test_a_12_bit_jpeg_and_a_raw_file_are_named_for_what_they_are():
    jpeg = saved(PIL.Image.fromarray(RGB), "JPEG").replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c")
    with pytest.raises(SourceError, match="JPEG of more than 8 bits"):
        read_image(jpeg)
    for tags in ({50706: b"\1\4\0\0"}, {254: 1, 330: 8}):  # DNG, and a preview with the sensor's data below
        with pytest.raises(SourceError, match="raw file"):
            read_image(saved(PIL.Image.fromarray(RGB), "TIFF", tiffinfo=tags))


def test_a_tiffs_preview_is_not_searched_in_its_place():
    with PIL.TiffImagePlugin.AppendingTiffWriter(file := io.BytesIO()) as pages:
        for pixels, kind in ((RGB[::4, ::4], 1), (RGB, 0)):
            PIL.Image.fromarray(pixels).save(pages, "TIFF", tiffinfo={254: kind})
            pages.newFrame()
    assert_like(read_image(file.getvalue()), BGR)


def png_with(pixels, kind, content, checksum=None):
    png, chunk = cv2.imencode(".png", pixels)[1].tobytes(), kind + content
    chunk = struct.pack(">I", len(content)) + chunk + struct.pack(">I", checksum or zlib.crc32(chunk))
    return png[:33] + chunk + png[33:]


def test_a_long_or_damaged_comment_does_not_spoil_a_png(capfd):
    assert_like(read_image(png_with(BGR, b"zTXt", b"XMP\0\0" + zlib.compress(b"a" * 2**21))), BGR)
    assert_like(read_image(png_with(BGR, b"tEXt", b"Title\0yard", checksum=1)), BGR)
    capfd.readouterr()  # libpng prints a line of its own


def test_an_almost_blank_picture_is_told(caplog):
    read_frame(BGR, "fine.png")
    read_frame(BGR // 128, "cast.png")  # as floats from 0 to 1 come out of a careless cast
    assert caplog.messages == ["cast.png is almost blank: its values run only from 0 to 1, of 0 to 255."]


@pytest.mark.parametrize("name", ["a.jpg", "двор.PNG", "a.webp", "a.tif", "a.bmp"])
def test_writing(tmp_path, name):
    write_image(tmp_path / name, BGR)
    assert_like(read_image(tmp_path / name), BGR, 4)


def test_writing_to_a_bad_place(tmp_path):
    with pytest.raises(SettingError, match=r"End its name with \.jpg"):
        write_image(tmp_path / "a.txt", BGR)
    (tmp_path / "file").touch()
    with pytest.raises(TiledetError, match="Cannot write"):
        write_image(tmp_path / "file/a.jpg", BGR)


def test_a_failed_write_leaves_the_old_picture(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_image(tmp_path / "a.png", BGR)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(TiledetError, match="No space left"):
        write_image(tmp_path / "a.png", BGR[::-1])
    assert_like(read_image(tmp_path / "a.png"), BGR)
