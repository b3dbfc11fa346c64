"""What the compiler put inside an `_edgetpu.tflite`. The layout is that of libedgetpu's `executable.fbs`."""

import struct
from dataclasses import dataclass

from flatbuffers import flexbuffers
from flatbuffers.table import Table

from tiledet.model.tflite_file import EDGETPU_OP
from tiledet.toolkit.network import Network, Op
from tiledet.toolkit.soundness import require

_PACKAGE_KEY = "4"
_MIN_RUNTIME, _EXECUTABLES = 0, 1  # fields of a package
_PARAMETERS, _TYPE = 6, 13  # fields of an executable
_PARAMETER_CACHING = 1  # the type of executable that runs once, to fill the chip's memory


@dataclass(frozen=True)
class Compiled:
    """The Edge TPU segments of a file, added up, and the ops beside them."""

    segments: int
    runtime: int
    cached_bytes: int
    streamed_bytes: int  # sent again on every inference
    cpu_ops: list[Op]


def read_compiled(network: Network) -> Compiled:
    segments = [op for op in network.ops if op.custom_name == EDGETPU_OP]
    runtime = cached = streamed = 0
    for segment in segments:
        package = _root(flexbuffers.GetRoot(segment.custom_options).AsMap[_PACKAGE_KEY].AsStringBytes)
        runtime = max(runtime, _number(package, _MIN_RUNTIME, "<i"))
        for executable in _executables(package):
            field = _field(executable, _PARAMETERS)
            weights = executable.VectorLen(field) if field else 0
            if _number(executable, _TYPE, "<h") == _PARAMETER_CACHING:
                cached += weights
            else:
                streamed += weights
    return Compiled(
        len(segments), runtime, cached, streamed, [op for op in network.ops if op not in segments]
    )


def _root(buffer: bytes) -> Table:
    return Table(buffer, struct.unpack_from("<I", buffer)[0])


def _field(table: Table, number: int) -> int:
    return int(table.Offset(4 + 2 * number))


def _number(table: Table, number: int, layout: str) -> int:
    field = _field(table, number)
    return int(struct.unpack_from(layout, table.Bytes, table.Pos + field)[0]) if field else 0


def _executables(package: Table) -> list[Table]:
    listing = _root(package.String(package.Pos + _field(package, _EXECUTABLES)))
    field = _field(listing, 0)
    count, start = listing.VectorLen(field), listing.Vector(field)
    require(count <= 3, "more executables than there are types of them")
    return [_root(listing.String(start + 4 * index)) for index in range(count)]
