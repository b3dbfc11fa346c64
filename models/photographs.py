"""Bring a source's photographs from its repository, and keep those that no test and no other source has."""

import json
import logging
import re
import subprocess
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import imagehash
import numpy as np
import PIL.Image

from models.sources import NAMES, Source
from tiledet.boxes import sizes
from tiledet.datasets import read_dataset
from tiledet.datasets.dataset import SHARES, Label, LabelledPicture
from tiledet.errors import TiledetError
from tiledet.files import write_file
from tiledet.frames import Image
from tiledet.labels import group_of

TESTED_BITS = 8  # of 64. A copy that was scaled and compressed differs by up to 6, and strangers by about 32
REPEATED_BITS = 3  # stricter, since frames of one camera that differ by a car are worth having
FRAMES_APART = 25  # of a test clip, whose scenery is what must not be learned
GIT_TIMEOUT_S = 1800  # enough to clone half a gigabyte

log = logging.getLogger(__name__)


def hash_picture(bgr: Image) -> int:
    return int(str(imagehash.phash(PIL.Image.fromarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)))), 16)


def hash_tests(data: Path) -> list[int]:
    """Of every picture and clip in `data` that is not for training, and of their mirror images."""
    paths = (path for path in data.rglob("*") if not path.relative_to(data).parts[0].startswith("train"))
    return [hash_picture(view) for bgr in _read_views(paths) for view in (bgr, cv2.flip(bgr, 1))]


def _read_views(paths: Iterable[Path]) -> Iterator[Image]:
    for path in sorted(paths):
        if path.suffix in (".jpg", ".png", ".webp"):
            yield cv2.imread(str(path))
        elif path.suffix == ".mp4":
            clip, index = cv2.VideoCapture(str(path)), 0
            while clip.grab():
                if index % FRAMES_APART == 0:
                    yield clip.retrieve()[1]
                index += 1


def is_among(picture_hash: int, hashes: list[int], bits: int) -> bool:
    return bool((np.bitwise_count(np.array(hashes, np.uint64) ^ np.uint64(picture_hash)) <= bits).any())


def gather(source: Source, work: Path, tested: list[int], taken: list[int]) -> list[LabelledPicture]:
    """The source's new pictures, whose hashes are added to `taken`. It is copied into `work` only once."""
    listing = work / "photographs" / f"{source.name}.json"
    if not listing.exists():
        write_file(listing, json.dumps(list(_copy(source, work))).encode())
    pictures, overlap = [], 0
    for row in json.loads(listing.read_text()):
        if is_among(row["hash"], tested, TESTED_BITS):
            overlap += 1
        elif not is_among(row["hash"], taken, REPEATED_BITS):
            taken.append(row["hash"])
            labels = (Label(*label) for label in row["labels"])
            pictures.append(LabelledPicture.of(row["name"], listing.parent / row["name"], SHARES, labels))
    log.info("%s: %d pictures, less %d that look like a test's", source.name, len(pictures), overlap)
    return pictures


def _copy(source: Source, work: Path) -> Iterator[dict[str, object]]:
    (work / "photographs" / source.name).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=work) as folder:
        for picture in _check_out(source, work / "repositories", Path(folder)):
            try:
                bgr, xyxy = picture.read()
            except TiledetError as error:
                log.warning("Leaving out %s", error)
                continue
            name = f"{source.name}/{picture.path.stem}.jpg"
            shares = (xyxy / np.tile(bgr.shape[1::-1], 2)).round(5)
            ignored = picture.ignored | (sizes(shares)[:, 0] > source.widest)
            labels = zip(shares.tolist(), picture.class_ids.tolist(), ignored.tolist(), strict=True)
            bgr = _shrink(bgr, source)
            cv2.imwrite(str(work / "photographs" / name), bgr, [cv2.IMWRITE_JPEG_QUALITY, 92])
            yield {"name": name, "hash": hash_picture(bgr), "labels": list(labels)}


def _shrink(bgr: Image, source: Source) -> Image:
    """To no more than the teacher sees, or it would miss objects that training then shows plainly."""
    size_wh = np.array(bgr.shape[1::-1], float)
    if source.aspect:
        size_wh[0] = size_wh[1] * source.aspect
    size_wh *= min(source.side_px / size_wh.max(), 1)
    return cv2.resize(bgr, size_wh.round().astype(int), interpolation=cv2.INTER_AREA)


def _check_out(source: Source, repositories: Path, folder: Path) -> Iterable[LabelledPicture]:
    """Some of the pictures, chosen by a hash of their paths, with the labels that the source has."""
    clone = repositories / str(source.repository).replace("/", "+")
    if not clone.exists():
        _git("clone", "--bare", f"https://github.com/{source.repository}.git", clone)
    paths = _git("-C", clone, "ls-tree", "-rz", "--name-only", source.commit).decode().split("\0")
    chosen = sorted(filter(re.compile(source.pictures).search, paths), key=lambda p: zlib.crc32(p.encode()))
    labels = {Path(path).stem: path for path in paths if source.labels and re.search(source.labels, path)}
    if source.labels:
        chosen = [path for path in chosen if Path(path).stem in labels]
    pictures = []
    for path in chosen[: source.most]:
        stem = f"{zlib.crc32(path.encode()):08x}"
        try:
            for part in filter(None, (path, labels.get(Path(path).stem))):
                content = _git("-C", clone, "show", f"{source.commit}:{part}")
                (folder / f"{stem}{Path(part).suffix.lower()}").write_bytes(content)
        except subprocess.CalledProcessError:
            log.warning("Leaving out %s, which the clone lacks", path)
            continue
        pictures.append(LabelledPicture.of(stem, folder / f"{stem}{Path(path).suffix.lower()}", None, []))
    return _read_labels(source, folder) if source.labels else pictures


def _read_labels(source: Source, folder: Path) -> Iterable[LabelledPicture]:
    if source.classes:
        (folder / "classes.txt").write_text("\n".join(source.classes))
    dataset = read_dataset(folder)
    return dataset.regroup(NAMES, {name: group_of(name) or name for name in dataset.names}).pictures


def _git(*arguments: str | Path) -> bytes:
    return subprocess.run(["git", *arguments], check=True, capture_output=True, timeout=GIT_TIMEOUT_S).stdout
