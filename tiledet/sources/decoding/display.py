"""A decoded frame as a player shows it: with its colours, its display matrix and the shape of its pixels."""

import functools
import logging
import threading
from collections.abc import Callable
from typing import Any

import av
import cv2
import numpy as np
from av.sidedata.sidedata import SideDataContainer, Type
from av.video.reformatter import ColorRange, VideoReformatter

from tiledet.errors import SourceError
from tiledet.frames import Image, Picture
from tiledet.sources.pictures.arrays import to_bgr
from tiledet.sources.pictures.depth import Scale

log = logging.getLogger(__name__)

# FFmpeg's numbers for a frame's colour tags.
_UNSPECIFIED, _BT_2020, _PQ, _HLG = 2, 9, 16, 18
_COLOUR_SPACES = {8: "YCgCo", 10: "BT.2020 with constant luminance", 11: "SMPTE 2085", 14: "ICtCp"}

_PLANAR_FORMATS = {"yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "yuvj444p", "nv12"}

_BT_2020_TO_709 = np.array([[1.119, -0.101, -0.018], [-0.008, 1.133, -0.125], [-0.073, -0.588, 1.661]])  # BGR
_KNEE = 0.6  # of white: brighter light is compressed, so that highlights keep detail and white stays over 240
_NEARLY_SQUARE = 1.03  # stretching by less than this costs a copy and changes no detection
_MOST_STRETCH = 4.0  # recorders use 2 at most; a greater figure is a broken tag


class UnconvertibleError(SourceError):
    """Holds the reason alone, without the source's name."""


class _PlanarPicture(Picture):
    """Its brightness is the decoder's own plane, so a frame in which nothing is searched costs no copy."""

    def __init__(self, frame: av.VideoFrame, convert: Callable[[av.VideoFrame], Image]) -> None:
        plane: Any = frame.planes[0]
        self._luma = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]
        self._is_full_range = frame.color_range == ColorRange.JPEG or frame.format.name.startswith("yuvj")
        self._colours: Image | None = None
        self._convert, self._stored, self._lock = functools.partial(convert, frame), None, threading.Lock()

    @property
    def image(self) -> Image:
        with self._lock:  # each of a frame's sheets is drawn by another thread
            if self._colours is None:
                self._colours = self._convert()
            return self._colours

    def drop_colours(self) -> None:
        with self._lock:
            self._colours = None

    @property
    def size_wh(self) -> tuple[int, int]:
        return self._luma.shape[1], self._luma.shape[0]

    def shrink_grey(self, size_wh: tuple[int, int]) -> Image:
        grey: Any = cv2.resize(self._luma, size_wh)
        if not self._is_full_range:  # black is 16, and white 235
            cv2.convertScaleAbs(cv2.subtract(grey, np.array([16.0]), grey), grey, 255 / 219)
        return grey


class Converter:
    """One for each video. It keeps FFmpeg's scaler, which is slow to set up, and one scale for deep grey."""

    def __init__(self, name: str, matrix: tuple[int, ...] | None = None) -> None:
        self._name, self._matrix = name, matrix
        self._reformatter, self._scale = VideoReformatter(), Scale()
        self._unknown_spaces: set[int] = set()
        self._tried: tuple[str, int] | None = None  # the pixel format and colour space
        self._lock = threading.Lock()  # of the scaler, since pictures are converted by whoever reads them

    def convert(self, frame: av.VideoFrame, pixel_aspect: float = 1.0) -> Picture:
        matrix = read_matrix(frame) or self._matrix
        is_stretched = _NEARLY_SQUARE < max(pixel_aspect, 1 / pixel_aspect) <= _MOST_STRETCH
        is_plain = frame.format.name in _PLANAR_FORMATS and frame.color_trc not in (_PQ, _HLG)
        if is_plain and not (matrix or is_stretched):
            if (kind := (frame.format.name, frame.colorspace)) != self._tried:
                self._tried = kind
                self._convert_colours(frame)  # so that its reader, and no later thread, learns of a fault
            return _PlanarPicture(frame, self._convert_colours)
        stored = self._convert_colours(frame)
        if is_stretched:
            stretch = {"fx": max(pixel_aspect, 1), "fy": max(1 / pixel_aspect, 1)}
            stretched: Any = cv2.resize(stored, None, **stretch)  # type: ignore[call-overload]
            return Picture(_apply_matrix(stretched, matrix), _apply_matrix(stored, matrix))
        return Picture(_apply_matrix(stored, matrix))

    def _convert_colours(self, frame: av.VideoFrame) -> Image:
        first, *others = frame.format.components
        if not others and 8 < first.bits <= 16:  # a thermal camera's, which uses a sliver of its range
            return to_bgr(self._reformat(frame, "gray16le"), "bgr", self._scale)
        if frame.format.is_rgb and first.bits == 16 and frame.color_trc not in (_PQ, _HLG):  # a sensor's own
            return to_bgr(self._reformat(frame, "rgb48le"), "rgb", self._scale)
        image = self._reformat(frame, "bgr24")
        if frame.color_trc in (_PQ, _HLG):
            image = cv2.LUT(image, _make_tone_curve(frame.color_trc))
            if frame.color_primaries == _BT_2020:  # exact only on linear light, which costs ten times as much
                image = cv2.transform(image, _BT_2020_TO_709)
        return image

    def _reformat(self, frame: av.VideoFrame, pixel_format: str) -> Any:
        space = frame.colorspace
        if space in self._unknown_spaces:
            frame.colorspace = _BT_2020 if space == 10 else _UNSPECIFIED
        try:
            with self._lock:
                converted = self._reformatter.reformat(frame, format=pixel_format, threads=1)
        except av.FFmpegError:
            tag = _COLOUR_SPACES.get(space, f"number {space}")
            if space in (_UNSPECIFIED, *self._unknown_spaces):
                raise UnconvertibleError(
                    f"FFmpeg cannot convert its {frame.format.name} pixels to colour"
                ) from None
            log.warning("%s is tagged with the colour space %s, so its colours may be off.", self._name, tag)
            self._unknown_spaces.add(space)
            return self._reformat(frame, pixel_format)
        return np.ascontiguousarray(converted.to_ndarray())


def read_matrix(frame: av.VideoFrame) -> tuple[int, ...] | None:
    # `frame.side_data` would tie the frame into a cycle, and its pixels would wait for the garbage collector.
    entry = SideDataContainer(frame).get(Type.DISPLAYMATRIX)  # type: ignore[call-arg]
    return None if entry is None else tuple(np.frombuffer(bytes(entry), np.int32).tolist())


def _apply_matrix(image: Any, matrix: tuple[int, ...] | None) -> Any:
    """Turn and mirror. FFmpeg reports the matrix's scale as the pixels' shape, so that is left out."""
    if matrix is None:
        return image
    turn = np.array([[matrix[0], matrix[3]], [matrix[1], matrix[4]]], float)
    if not np.linalg.det(turn):
        return image
    turn /= np.linalg.norm(turn, axis=0)
    if np.abs(turn).min() > np.sin(np.radians(1)):  # as in ffplay, an odd angle keeps the frame's size
        centre = (np.array(image.shape[1::-1]) - 1) / 2
        return cv2.warpAffine(image, np.column_stack([turn, centre - turn @ centre]), image.shape[1::-1])
    if abs(turn[0, 1]) > abs(turn[0, 0]):
        image = cv2.transpose(image)
    mirrors_x, mirrors_y = turn.sum(axis=1) < 0
    if mirrors_x or mirrors_y:
        image = cv2.flip(image, -1 if mirrors_x and mirrors_y else int(mirrors_x))
    return image


@functools.cache
def _make_tone_curve(transfer: int) -> Image:
    """From HDR's signal to an ordinary screen's, by BT.2100's curves and BT.2408's white."""
    signal = np.arange(256) / 255
    if transfer == _PQ:
        power = signal ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (
            1 / 0.1593017578
        )
    else:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = 1000 * np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2
    light = nits / 203
    light = np.where(light < _KNEE, light, _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE)))
    return np.rint(255 * light ** (1 / 2.2)).astype(np.uint8)
