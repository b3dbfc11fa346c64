"""The labelled clips that the weights are fitted on: real cameras, variants of them, and still pictures."""

import functools
import itertools
import json
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.common import DATA, thin_out

FPS = 5
CAMERAS = {path.stem: path for name in ("scenes", "cameras") for path in sorted((DATA / name).glob("*.mp4"))}
VARIANT_FRAMES = 24
STILL_FRAMES = 6  # the first scan, and the second looks that follow it
# So many pictures of each folder of the training sets. The cameras label little that stands still.
STILLS = {"train": {"visdrone": 8}, "train-field": {"empty": 16, "thermal": 6, "topview": 2, "deer": 6}}


class Clip(NamedTuple):
    name: str
    camera: str  # a variant is left out of a fit together with its camera
    labels: dict  # in the format of the scorer
    read: Callable[[], Iterator[np.ndarray]]
    fps: float = FPS


def read_video(path):
    video = cv2.VideoCapture(str(path))
    while (read := video.read())[0]:
        yield read[1]


def add_noise(image, rng, sigma):
    cv2.setRNGSeed(int(rng.integers(2**31)))
    noise = cv2.randn(np.empty(image.shape[:2], np.int16), 0, sigma)
    return cv2.add(image, cv2.merge([noise] * 3), dtype=cv2.CV_8U)


def dim_and_grey(image, number, rng):
    grey = cv2.convertScaleAbs(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), alpha=0.7)
    return add_noise(cv2.merge([grey] * 3), rng, 4)


def add_captions(image, number, rng):
    height, size = image.shape[0], image.shape[1] / 700
    lines = {f"2031-05-17 06:14:{number // FPS:02}": 0.08, "NORTH GATE  CAM 08": 0.96}
    for (text, down), (grey, thickness) in itertools.product(lines.items(), [(0, 6), (255, 2)]):
        corner = (10, round(down * height))
        cv2.putText(
            image, text, corner, cv2.FONT_HERSHEY_DUPLEX, size, (grey,) * 3, max(round(thickness * size), 1)
        )
    return image


class Variant(NamedTuple):
    paint: Callable = lambda image, number, rng: image
    mirrored: bool = False
    scale: float = 1
    shake: float = 0  # of the width
    step: int = 1  # frames


VARIANTS = {
    "mirrored-grey-noisy": Variant(dim_and_grey, mirrored=True),
    "shrunk-captioned": Variant(add_captions, scale=0.6),
    "shaken-slower": Variant(mirrored=True, scale=0.8, shake=0.006, step=2),
}


def vary(clip, name):
    """A short stretch of the clip that begins just before one of its visits, changed."""
    variant, seed = VARIANTS[name], zlib.crc32(f"{clip.name} {name}".encode())
    video = cv2.VideoCapture(str(CAMERAS[clip.name]))
    width, height, length = (
        int(video.get(key))
        for key in (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_COUNT)
    )
    visits, span = clip.labels["visits"], VARIANT_FRAMES * variant.step
    first = max(min(visits[seed % len(visits)]["path"][0][0] - FPS, length - span), 0)
    frames = range(first, min(first + span, length), variant.step)
    size_wh = (round(width * variant.scale), round(height * variant.scale))
    scale_xy = np.array([-1 if variant.mirrored else 1, 1]) * variant.scale

    def shift_xy(number):
        swing = variant.shake * size_wh[0] * np.sin(np.multiply((2.1, 2.9), number))
        return np.add(swing, (size_wh[0] * variant.mirrored, 0))

    def move(box, number):
        return np.sort(np.reshape(box, (2, 2)) * scale_xy + shift_xy(number), axis=0).ravel().tolist()

    def read():
        rng = np.random.default_rng(seed)
        for number, image in enumerate(itertools.islice(clip.read(), frames.start, frames.stop, frames.step)):
            matrix = np.c_[np.diag(scale_xy), shift_xy(number)]
            yield variant.paint(
                cv2.warpAffine(image, matrix, size_wh, borderMode=cv2.BORDER_REPLICATE), number, rng
            )

    labels = {"visits": [], "allowed": []}
    for visit in visits:
        path = np.array(visit["path"])
        moved = [
            [number, *move([np.interp(frame, path[:, 0], side) for side in path.T[1:]], number)]
            for number, frame in enumerate(frames)
            if path[0, 0] <= frame <= path[-1, 0]
        ]
        labels["visits"] += [{"label": visit["label"], "path": moved}] if moved else []
    for region, (number, frame) in itertools.product(clip.labels["allowed"], enumerate(frames)):
        if (during := region.get("frames", (0, length)))[0] <= frame <= during[1]:
            labels["allowed"].append({**region, "box": move(region["box"], number), "frames": [number] * 2})
    return Clip(f"{clip.name}-{name}", clip.camera, labels, read, FPS / variant.step)


def film_still(path):
    image, rng = cv2.imread(str(path)), np.random.default_rng(0)
    return (add_noise(image, rng, 2) for _ in range(STILL_FRAMES))


def list_stills():
    """Each picture as a fixed camera would show it. All that it labels is a visit that never moves."""
    for name, folders in STILLS.items():
        coco = json.loads((DATA / f"{name}.json").read_text())
        kinds = {category["id"]: category["supercategory"] for category in coco["categories"]}
        for folder, count in folders.items():
            for image in thin_out(
                [each for each in coco["images"] if each["file_name"].startswith(folder)], count
            ):
                labels = {"visits": [], "allowed": []}
                for each in (each for each in coco["annotations"] if each["image_id"] == image["id"]):
                    (x, y, width, height), kind = each["bbox"], kinds[each["category_id"]]
                    box = [x, y, x + width, y + height]
                    if each["iscrowd"] or kind == "ignore":
                        labels["allowed"] += [{"label": label, "box": box} for label in ("person", "vehicle")]
                    else:
                        labels["visits"].append(
                            {"label": kind, "path": [[0, *box], [STILL_FRAMES - 1, *box]]}
                        )
                read = functools.partial(film_still, DATA / name / image["file_name"])
                yield Clip(f"{folder}-{image['id']}", "stills", labels, read)


def list_cameras():
    for name, path in CAMERAS.items():
        labels = json.loads(path.with_suffix(".json").read_text())
        yield Clip(name, name, labels, functools.partial(read_video, path))


def list_variants(turn):
    """One variant of each camera. Each model takes another `turn`, so that together they see all."""
    for number, clip in enumerate(list_cameras()):
        yield vary(clip, list(VARIANTS)[(number + turn) % len(VARIANTS)])
