"""What cameras write on their pictures: clocks, captions and logos. A bold letter is much like a far car."""

import functools
import string
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from tiledet.boxes import share_inside

OVERLAY_SHARE = 0.2  # of crops
HEIGHTS_PX = (7, 64)  # of a line: from a small camera's clock to a caption in an enlarged crop
MOST_HIDDEN = 0.25  # of an object's box. Under more, its label would no longer be fair
FONTS = Path("/usr/share/fonts")
STYLES = ["bare", "outline", "outline", "outline", "bar", "bar", "badge"]
# White most often, then black, and the yellow, green and red of recorders.
INKS = [(255, 255, 255)] * 5 + [(0, 0, 0)] * 2 + [(255, 240, 0), (0, 255, 60), (255, 40, 40)]

Colour = tuple[int, ...]


def add_overlay(
    rng: Generator, rgb: NDArray[np.uint8], objects_xyxy: NDArray[np.float32]
) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Now and then, `rgb` with writing on it that hides no object. Also the writing's boxes: one or none."""
    if rng.random() >= OVERLAY_SHARE:
        return rgb, objects_xyxy[:0]
    overlay = _draw(rng)
    x, y = (rng.random(2) * rgb.shape[1::-1] - np.array(overlay.size) / 2).astype(int).tolist()
    covered = np.array([x, y, x + overlay.width, y + overlay.height], np.float32)
    if (share_inside(objects_xyxy, covered) > MOST_HIDDEN).any():
        return rgb, objects_xyxy[:0]
    picture = Image.fromarray(rgb)
    picture.paste(overlay, (x, y), overlay)
    return np.asarray(picture), covered.clip(0, np.tile(picture.size, 2), dtype=np.float32)[None]


def _draw(rng: Generator) -> Image.Image:
    """Text that is bare, outlined, on a bar, or on a badge as a logo is."""
    height_px = np.exp(rng.uniform(*np.log(HEIGHTS_PX)))
    is_blocky, style = rng.random() < 0.4, rng.choice(STYLES)
    drawn_px = int(rng.integers(9, 15) if is_blocky else np.clip(height_px, 12, 32))
    lines = [_make_word(rng)] if style == "badge" else [_make_line(rng) for _ in range(rng.integers(1, 4))]
    text, font = "\n".join(lines), _choose_font(rng, drawn_px)
    if rng.random() < 0.3:  # letters that stand apart are the most like cars
        text = " ".join(text)
    ink = _choose_colour(rng) if style == "badge" else INKS[rng.integers(len(INKS))]
    ground = _choose_colour(rng) if style == "badge" else (0, 0, 0) if any(ink) else (255, 255, 255)

    margin_px = drawn_px // 2 if style == "badge" else 3
    *_, right, bottom = ImageDraw.Draw(Image.new("L", (1, 1))).textbbox((0, 0), text, font)
    overlay = Image.new("RGBA", (int(right) + 2 * margin_px, int(bottom) + 2 * margin_px))
    pen = ImageDraw.Draw(overlay)
    pen.fontmode = "1" if is_blocky else "L"
    if style in ("bar", "badge"):
        radius_px = rng.uniform(0, drawn_px) if style == "badge" else 0
        pen.rounded_rectangle((0, 0, *overlay.size), radius_px, (*ground, int(rng.choice([130, 255]))))
    outline_px = drawn_px // 20 + 1 if style == "outline" else 0
    strokes = range(int(rng.integers(1, 3)))  # a second, a pixel to the right, makes any font bold
    for shift_px in strokes if outline_px else ():
        pen.text((margin_px + shift_px, margin_px), text, ground, font, stroke_width=outline_px)
    for shift_px in strokes:
        pen.text((margin_px + shift_px, margin_px), text, ink, font)

    size_wh = np.array(overlay.size) * height_px / drawn_px * (rng.uniform(0.7, 1.4), 1)
    method = Image.Resampling.NEAREST if is_blocky and height_px > drawn_px else Image.Resampling.BILINEAR
    return overlay.resize(np.ceil(size_wh).astype(int).tolist(), method)


def _make_line(rng: Generator) -> str:
    if rng.random() < 0.4:
        dash = rng.choice(list("-/."))
        return "{:02}{dash}{:02}{dash}20{:02} {:02}:{:02}:{:02}".format(*rng.integers(0, 60, 6), dash=dash)
    return " ".join(_make_word(rng) for _ in range(rng.integers(1, 4)))


def _make_word(rng: Generator) -> str:
    letters = [string.ascii_uppercase, string.ascii_lowercase, string.digits + "@#&-:/↑↓▲▼"]
    return "".join(rng.choice(list(letters[rng.choice(3, p=[0.5, 0.3, 0.2])]), rng.integers(1, 8)))


def _choose_colour(rng: Generator) -> Colour:
    return tuple(rng.integers(0, 256, 3).tolist())


def _choose_font(rng: Generator, size_px: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """One of the system's, or Pillow's own. It is opened anew, since threads cannot share one."""
    fonts = _list_fonts()
    index = rng.integers(len(fonts) + 1)
    if index == len(fonts):
        return ImageFont.load_default(size_px)
    return ImageFont.truetype(fonts[index], size_px, layout_engine=ImageFont.Layout.BASIC)


@functools.cache
def _list_fonts() -> list[Path]:
    """Those that can be opened at any size, which a font of emoji cannot."""
    fonts = []
    for path in sorted(FONTS.rglob("*.ttf")):
        try:
            ImageFont.truetype(path, HEIGHTS_PX[0])
        except OSError:
            continue
        fonts.append(path)
    return fonts
