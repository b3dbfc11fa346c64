"""What the compiler put inside an Edge TPU op. The layout is that of libedgetpu's `executable.fbs`."""

import struct
from dataclasses import dataclass

from flatbuffers import flexbuffers
from flatbuffers.table import Table

_PACKAGE_KEY = "4"  # in the op's options; its value is a FlatBuffer marked DWN1
_MIN_RUNTIME, _EXECUTABLES = 0, 1  # fields of a package
_PARAMETERS, _INPUT_LAYERS, _OUTPUT_LAYERS, _TYPE = 6, 8, 9, 13  # fields of an executable
_DATA_TYPE, _INT8 = 6, 8  # a field of a layer, and one of its values; 0 is uint8
_PARAMETER_CACHING = 1  # the type of executable that runs once, to fill the chip's memory
_EXECUTABLE_TYPES = 3


@dataclass(frozen=True)
class Package:
    runtime: int  # the oldest version of libedgetpu's runtime that can run it
    cached_bytes: int
    streamed_bytes: int  # sent again on every inference


def read_package(options: bytes) -> Package:
    """From the custom options of one Edge TPU op."""
    package = _root(flexbuffers.GetRoot(options).AsMap[_PACKAGE_KEY].AsStringBytes)
    cached = streamed = 0
    for executable in _executables(package):
        field = _field(executable, _PARAMETERS)
        weights = executable.VectorLen(field) if field else 0
        if _number(executable, _TYPE, "<h") == _PARAMETER_CACHING:
            cached += weights
        else:
            streamed += weights
    return Package(_number(package, _MIN_RUNTIME, "<i"), cached, streamed)


def find_int8_marks(options: bytes) -> dict[int, int]:
    """For each int8 tensor among the op's inputs and then its outputs, the byte of `options` that says so."""
    package = _root(flexbuffers.GetRoot(options).AsMap[_PACKAGE_KEY].AsStringBytes)
    (executable,) = (e for e in _executables(package) if _number(e, _TYPE, "<h") != _PARAMETER_CACHING)
    layers = [
        Table(executable.Bytes, executable.Indirect(executable.Vector(field) + 4 * index))
        for field in (_field(executable, _INPUT_LAYERS), _field(executable, _OUTPUT_LAYERS))
        for index in range(executable.VectorLen(field))
    ]
    start = options.index(executable.Bytes)
    return {
        index: start + layer.Pos + _field(layer, _DATA_TYPE)
        for index, layer in enumerate(layers)
        if _number(layer, _DATA_TYPE, "<h") == _INT8
    }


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
    if count > _EXECUTABLE_TYPES:
        raise ValueError("more executables than there are types of them")
    return [_root(listing.String(start + 4 * index)) for index in range(count)]
