"""Annotated pictures and videos, named so that none replaces an input or another."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Protocol

from tiledet.errors import SettingError
from tiledet.frames import Source
from tiledet.result import Result
from tiledet.sources import images
from tiledet.sources.cameras import is_camera
from tiledet.sources.opening import is_picture, is_web_picture
from tiledet.stream import Stream

Take = Callable[[Result], None]

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")
VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov", ".avi")
CAMERA_FPS = 15.0
_LONGEST_GAP_S = 2.0


class Output(Protocol):
    def session(self, named: str | list[str], source: Source, stream: Stream) -> AbstractContextManager[Take]:
        """What takes the results of one stream."""


class Annotations:
    def __init__(self, output: str, named: Sequence[str], draw_regions: bool, from_folder: bool) -> None:
        self._targets = _targets(output, list(dict.fromkeys(named)), from_folder)
        self._draw_regions = draw_regions
        refuse_inputs(self._targets.values(), named)

    def writes(self, path: Path) -> bool:
        return path.resolve() in {target.resolve() for target in self._targets.values()}

    @contextmanager
    def session(self, named: str | list[str], source: Source, stream: Stream) -> Iterator[Take]:
        if isinstance(named, list) or source.kind == "stills":
            yield self._write_picture
            return
        from tiledet.sources.video_writer import VideoWriter

        fps, writer, written, last_s = source.fps or CAMERA_FPS, None, 0.0, None

        def write(result: Result) -> None:
            nonlocal writer, written, last_s
            writer = writer or stack.enter_context(VideoWriter(with_folder(self._targets[named]), fps))
            # A camera's results come unevenly, so each is shown for as long as it stood.
            gap_s = 1 / fps if source.kind == "video" or last_s is None else result.timestamp - last_s
            due, last_s = written + min(max(gap_s, 0), _LONGEST_GAP_S) * fps, result.timestamp
            picture = result.draw(regions=self._draw_regions)
            for _ in range(round(due) - round(written)):
                writer.write(picture)
            written = due

        with ExitStack() as stack:
            yield write

    def _write_picture(self, result: Result) -> None:
        images.write_image(with_folder(self._targets[result.source]), result.draw(regions=self._draw_regions))


def with_folder(path: Path) -> Path:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SettingError(
            f"Cannot make the folder {path.parent}: {error.strerror}. Choose another."
        ) from None
    return path


def refuse_inputs(targets: Iterable[Path], inputs: Iterable[str | Path]) -> None:
    """Files are compared by identity, which sees through links and differences of case."""
    read = set(map(_identity, inputs)) - {None}
    for target in targets:
        if _identity(target) in read:
            raise SettingError(f"Writing {target} would overwrite an input: choose another name or folder.")


def _identity(path: str | Path) -> tuple[int, int] | None:
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _targets(output: str, named: Sequence[str], from_folder: bool) -> dict[str, Path]:
    path = Path(output)
    if output.endswith(("/", os.sep)) or path.is_dir() or not path.suffix:
        return _in_folder(path, named)
    is_known = path.suffix.lower() in (*PICTURE_SUFFIXES, *VIDEO_SUFFIXES)
    if len(named) > 1 or (from_folder and not is_known):
        if is_known:
            raise SettingError(
                f"{len(named)} sources cannot share the file {output}: name a folder, as in `-o out/`."
            )
        return _in_folder(path, named)
    for name in named:
        kind, suffixes = ("picture", PICTURE_SUFFIXES) if _is_still(name) else ("video", VIDEO_SUFFIXES)
        if path.suffix.lower() not in suffixes and (_identity(name) or is_camera(name)):
            raise SettingError(
                f"Cannot write a {kind} named {output}: end it with {', '.join(suffixes)}, or with /."
            )
    return dict.fromkeys(named, path)


def _is_still(name: str) -> bool:
    return is_picture(name) or is_web_picture(name)


def _in_folder(folder: Path, named: Sequence[str]) -> dict[str, Path]:
    targets, taken = {}, set()
    for name in named:
        stem = "camera" if is_camera(name) and not is_web_picture(name) else Path(name).stem
        suffix = Path(name).suffix
        if not _is_still(name):
            suffix = ".mp4"
        elif suffix.lower() not in PICTURE_SUFFIXES:
            suffix = ".jpg"
        candidates = (f"{stem}{f'-{number}' * (number > 1)}{suffix}" for number in itertools.count(1))
        free = next(candidate for candidate in candidates if candidate.casefold() not in taken)
        taken.add(free.casefold())
        targets[name] = folder / free
    return targets
