"""Making a stream's packets fit to be stored: each key frame with its codec's header, on one steady clock."""

from collections.abc import Sequence
from dataclasses import replace

from tiledet.sources.decoding import nal_units
from tiledet.sources.packets import Encoding, Packet

# In one step, beyond the time that has passed here. A clock that moves further has been set or restarted;
# B-frames move it back and forth by less, even at a frame a second.
_JUMP_S = 4.0
_LEAST_STEP_S = 0.001  # Matroska's tick
_PARAMETER_SETS = {"h264": (7, 8), "hevc": (32, 33, 34)}  # the types of NAL unit, in the order of a header


class Mender:
    """Follows one stream through its reconnections.

    A file has one header, at its start. A camera may announce none, or send another in the stream when its
    size or profile changes. So each packet that comes out has the header that is in force in its `encoding`.
    """

    def __init__(self) -> None:
        self._before: Packet | None = None  # as it came
        self._parameter_sets: dict[int, list[bytes]] = {}
        self._header: bytes | None = None  # made of those, once the stream itself has held some
        self._encoding: Encoding | None = None  # None while there is no key frame to build on
        self._shown_s = self._latest_s = 0.0

    def mend(self, packet: Packet) -> Packet | None:
        """None for one that builds on frames that never came."""
        if self._before is None or packet.encoding != self._before.encoding:
            self._parameter_sets, self._header, self._encoding = {}, None, None
            if (extradata := packet.encoding.extradata) and extradata[0] == 0:  # with start codes, as in SDP
                self._note_parameter_sets(extradata, packet.encoding)
        if self._note_parameter_sets(packet.payload, packet.encoding):
            units = [unit for _, alike in sorted(self._parameter_sets.items()) for unit in alike]
            self._header = b"".join(b"\0" + nal_units.START_CODE + unit for unit in units)
        self._advance_clock(packet)
        self._before = packet
        if packet.is_key:
            self._encoding = replace(packet.encoding, extradata=self._header or packet.encoding.extradata)
        if self._encoding is None:
            return None
        return replace(
            packet, payload=_repack(packet, self._encoding), shown_s=self._shown_s, encoding=self._encoding
        )

    def _note_parameter_sets(self, payload: bytes, encoding: Encoding) -> bool:
        """Whether it held any, and all that a header needs are now known."""
        if (kinds := _PARAMETER_SETS.get(encoding.codec)) is None:
            return False
        found: dict[int, list[bytes]] = {}
        for unit in filter(None, nal_units.split_units(payload, encoding)):
            if (kind := unit[0] & 0x1F if encoding.codec == "h264" else unit[0] >> 1) in kinds:
                found.setdefault(kind, []).append(unit.rstrip(b"\0"))
        self._parameter_sets |= {kind: list(dict.fromkeys(units)) for kind, units in found.items()}
        return bool(found) and len(self._parameter_sets) == len(kinds)

    def _advance_clock(self, packet: Packet) -> None:
        """By the camera's own steps, which are even, unless they are missing or cannot be true."""
        if (before := self._before) is None:
            return
        step_s, passed_s = (
            packet.shown_s - before.shown_s,
            max(packet.clock_s - before.clock_s, _LEAST_STEP_S),
        )
        if step_s and (0 if packet.is_key else -_JUMP_S) < step_s < passed_s + _JUMP_S:
            self._shown_s += step_s
        else:
            self._shown_s = self._latest_s + passed_s
            if abs(step_s) >= _JUMP_S:  # a new connection, which may begin between key frames
                self._encoding = None
        self._latest_s = max(self._latest_s, self._shown_s)


def is_whole_picture(key: Packet) -> bool:
    """With intra refresh, a key frame only begins a sweep, and the picture is whole by the next one."""
    if key.encoding.codec != "h264":
        return True
    units = nal_units.split_units(key.payload, key.encoding)
    heads = b"".join(nal_units.START_CODE + unit[:3] for unit in units)
    return all(unit.is_key for unit in nal_units.read_units(heads, "h264") if unit.is_slice)


def find_opening(keys: Sequence[tuple[float, bool]], time_s: float) -> int:
    """The key frame to decode from for a picture at that time. Each is its time, and whether it is whole."""
    index = max((index for index, (key_s, _) in enumerate(keys) if key_s <= time_s), default=0)
    return index - 1 if index and not keys[index][1] else index


def _repack(packet: Packet, encoding: Encoding) -> bytes:
    """Units follow their lengths or start codes, whichever their header has."""
    header = packet.encoding.extradata
    if not header or header[0] == 0 or header == encoding.extradata:
        return packet.payload
    return nal_units.join_units(nal_units.split_units(packet.payload, packet.encoding), encoding)
