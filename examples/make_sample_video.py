"""Make a short video to try tiledet on: a fixed view of a yard, which a person and a bison cross.

    python examples/make_sample_video.py yard.mp4

The view and both cut-outs come from docs/sample.jpg, so the result may be shared. It lasts 10 seconds.
"""

import argparse
from pathlib import Path

import av
import cv2
import numpy as np

SAMPLE = Path(__file__).resolve().parents[1] / "docs/sample.jpg"
WIDTH, HEIGHT, FPS, SECONDS = 1280, 720, 10, 10

# Outlines in the sample picture, as x and y in turn.
PERSON = """1304 995 1309 995 1311 1000 1309 1004 1315 1007 1317 1025 1314 1032 1313 1048 1313 1070 1308 1070
    1307 1048 1305 1048 1304 1071 1299 1071 1300 1048 1299 1030 1296 1022 1298 1008 1303 1004"""
BISON = """180 548 300 535 330 480 390 462 520 485 640 525 720 560 752 610 745 690 715 760 715 895 670 895
    635 750 520 810 510 870 380 860 300 850 240 845 210 740"""


def cut_out(picture, outline, height):
    """What lies within an outline and is not grass, scaled to a height, with an alpha channel."""
    corners = np.array(outline.split(), np.int32).reshape(-1, 2)
    alpha = cv2.fillPoly(np.zeros(picture.shape[:2], np.uint8), [corners], 255)
    alpha[picture[..., 1] > picture[..., 2] + 15.0] = 0
    x, y, w, h = cv2.boundingRect(corners)
    return cv2.resize(np.dstack([picture, alpha])[y : y + h, x : x + w], (round(height * w / h), height))


def spread(patch, height):
    """A band across the view, filled with mirror images of a patch."""
    return np.pad(patch, ((0, height), (0, WIDTH), (0, 0)), "reflect")[:height, :WIDTH]


def paste(view, figure, left, top):
    placed = cv2.warpAffine(figure, np.float32([[1, 0, left], [0, 1, 0]]), (WIDTH, len(figure)))
    strip, alpha = view[top : top + len(figure)], placed[..., 3] / np.float32(255)
    strip[:] = cv2.blendLinear(cv2.cvtColor(placed, cv2.COLOR_BGRA2BGR), strip, alpha, 1 - alpha)


def draw_frames():
    picture = cv2.imread(str(SAMPLE))
    sky, lawn, path = picture[390:440, 1500:1920], picture[930:1080, 340:860], picture[1052:1078, 980:1230]
    yard = np.vstack([cv2.resize(sky, (WIDTH, 200)), spread(lawn[::2, ::2], 280), spread(path, 240)])
    person, bison = cut_out(picture, PERSON, 100), cut_out(picture, BISON, 100)
    for index in range(SECONDS * FPS):
        view, time_s = yard.copy(), index / FPS
        paste(view, bison, WIDTH - 110 * (time_s - 4), 260)
        paste(view, person, 100 * time_s, 540 + round(2 * np.sin(12 * time_s)))
        yield view


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", nargs="?", default="yard.mp4")
    path = parser.parse_args().output
    with av.open(path, "w", options={"movflags": "faststart"}) as video:  # so that any web server can play it
        # As a camera encodes: a key frame every two seconds, and no B-frames.
        stream = video.add_stream("libx264", FPS, options={"preset": "ultrafast", "g": str(2 * FPS)})
        stream.width, stream.height = WIDTH, HEIGHT
        for image in draw_frames():
            planes = cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv420p")))
        video.mux(stream.encode())
    print(f"Wrote {path}.")


if __name__ == "__main__":
    main()
