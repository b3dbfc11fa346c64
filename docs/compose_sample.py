"""Lay five public-domain photographs side by side as sample.jpg. sample.md credits them.

apt-get download gcompris-qt-data=3.1-2 && dpkg -x gcompris-qt-data_*.deb gcompris
pip install scikit-image
python docs/compose_sample.py gcompris/usr/share/gcompris-qt/rcc
"""

import io
import struct
import sys
from pathlib import Path

import skimage.data
from PIL import Image


def from_bundle(path, name):
    """A picture from a Qt resource file, whose tree has a 22-byte node for each name."""
    content = path.read_bytes()
    tree, data, names = struct.unpack_from(">III", content, 8)
    name_offset = content.index(name.encode("utf-16-be"), names) - 6 - names
    nodes = struct.iter_unpack(">IH4xI8x", content[tree:])
    start = data + next(offset for named, _, offset in nodes if named == name_offset)
    (length,) = struct.unpack_from(">I", content, start)
    return Image.open(io.BytesIO(content[start + 4 : start + 4 + length]))


bundles = Path(sys.argv[1])
monuments, animals = bundles / "explore_monuments.rcc", bundles / "explore_world_animals.rcc"
panels = [  # the photograph, the part of it to use, and where that goes: both as x1, y1, x2, y2
    (from_bundle(monuments, "palaisdesPapes.webp"), (0, 90, 1024, 768), (866, 382, 1920, 1080)),
    (from_bundle(animals, "bison.webp"), (0, 0, 946, 768), (0, 382, 860, 1080)),
    (from_bundle(monuments, "aulaPalatina.webp"), (0, 340, 640, 681), (1214, 0, 1920, 376)),
    (Image.fromarray(skimage.data.camera()), (0, 0, 466, 512), (866, 0, 1208, 376)),
    (from_bundle(monuments, "berlinCathedral.webp"), (0, 340, 780, 681), (0, 0, 860, 376)),
]
sample = Image.new("RGB", (1920, 1080), "white")
for photograph, part, (x1, y1, x2, y2) in panels:
    sample.paste(photograph.resize((x2 - x1, y2 - y1), Image.Resampling.LANCZOS, part), (x1, y1))
sample.save(Path(__file__).with_name("sample.jpg"), quality=76, optimize=True, progressive=True)

# The package's own small sample, on which engines are compared: as many objects as one inference can find.
small = Image.new("RGB", (320, 320))
for part, (x1, y1, x2, y2) in [
    ((866, 0, 1208, 376), (0, 0, 150, 165)),
    ((150, 440, 790, 940), (150, 0, 320, 135)),
    ((1210, 950, 1380, 1080), (150, 135, 320, 250)),
    ((450, 395, 650, 490), (0, 165, 150, 250)),
    ((1340, 276, 1800, 376), (0, 250, 320, 320)),
]:
    small.paste(sample.resize((x2 - x1, y2 - y1), Image.Resampling.LANCZOS, part), (x1, y1))
small.save(Path(__file__).parents[1] / "tiledet/model/sample.jpg", quality=85, optimize=True)
