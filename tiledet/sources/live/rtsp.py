"""What FFmpeg's RTSP client leaves undone: giving a frame as soon as it is whole."""

from collections.abc import Iterator

from tiledet.sources.decoding.nal_units import START_CODE, read_units
from tiledet.sources.packets import Encoding, Packet

_TRUSTED_AFTER = 20  # frames in a row of one pattern
_SMALLEST_FULL_PIECE = 500  # bytes: no network's packets are smaller
_HEADER_BYTES = 16  # by which the first piece of a unit may differ from the other full ones


class FrameJoiner:
    """Joins RTP's pieces of H.264 or H.265 into frames.

    FFmpeg's parser knows that a frame is whole only when the next one starts, a frame period later, and
    FFmpeg hides the bit by which RTP says so at once. But cameras fill each piece of a slice except its last,
    and give each frame the same number of slices. Once a camera has kept to that, its frames go out on that
    sign. If it ever breaks it, they wait for the next frame again. It saves 67 ms at 15 frames a second.
    """

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        self._pieces: list[bytes] = []
        self._slices, self._is_key, self._clock_s, self._shown_s = 0, False, 0.0, 0.0
        self._full_bytes = _SMALLEST_FULL_PIECE
        self._usual_slices: dict[bool, int] = {}  # for key frames and for others
        self._streak, self._may_guess, self._has_guessed = 0, True, False

    def add(self, piece: bytes, clock_s: float, shown_s: float) -> Iterator[Packet]:
        is_middle = self._slices and len(piece) == len(self._pieces[-1]) == self._full_bytes
        if is_middle and not piece.startswith(b"\0" + START_CODE):  # nearly all are, hundreds a second
            self._pieces.append(piece)
            return
        units = read_units(piece, self._encoding.codec) if piece.startswith(b"\0" + START_CODE) else []
        slices = [unit for unit in units if unit.is_slice]
        if self._slices and units and units[0].starts_frame:
            yield self._finish_frame()
        if not self._slices and (not units or (slices and not slices[0].starts_frame)):
            self._may_guess &= not self._has_guessed  # the rest of a frame that has gone, or was never seen
            return
        if not units and abs(len(self._pieces[-1]) - self._full_bytes) > _HEADER_BYTES:
            self._full_bytes, self._streak = len(self._pieces[-1]), 0
        if slices and not self._slices:
            self._shown_s = shown_s
        self._pieces.append(piece)
        self._slices += len(slices)
        self._is_key |= any(unit.is_key for unit in units)
        self._clock_s = clock_s
        if self._is_trusted() and self._looks_whole():
            self._has_guessed = True
            yield self._finish_frame()

    def _is_trusted(self) -> bool:
        return self._may_guess and self._streak >= _TRUSTED_AFTER

    def _looks_whole(self) -> bool:
        has_all_slices = self._slices == self._usual_slices.get(self._is_key)
        return has_all_slices and len(self._pieces[-1]) < self._full_bytes - _HEADER_BYTES

    def _finish_frame(self) -> Packet:
        self._streak = self._streak + 1 if self._usual_slices.get(self._is_key) in (self._slices, None) else 0
        self._usual_slices[self._is_key] = self._slices
        packet = Packet(b"".join(self._pieces), self._is_key, self._clock_s, self._shown_s, self._encoding)
        self._pieces, self._slices, self._is_key = [], 0, False
        return packet
