"""Writing a `Subgraph` as a `.tflite` file."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tiledet.errors import SettingError
from tiledet.files import write_file
from tiledet.model.attachments import attach
from tiledet.toolkit.graph.subgraph import ABSENT, Op, Subgraph, Tensor, make_table


class _AlignedBuffer(schema.BufferT):  # type: ignore[misc]
    """The schema asks for data on 16-byte boundaries; its Python writer forgets."""

    data: Any

    def Pack(self, builder: Any) -> Any:
        if self.data is not None:
            builder.Prep(16, len(self.data))
        return super().Pack(builder)


class _Writer:
    """Numbers buffers and op codes as they are met, so that the file holds none that is unused."""

    def __init__(self) -> None:
        self.buffers: dict[bytes, int] = {b"": 0}
        self.codes: dict[tuple[str, str, int], int] = {}

    def buffer(self, data: bytes | None) -> int:
        return self.buffers.setdefault(data or b"", len(self.buffers))

    def graph(self, network: Subgraph) -> tuple[Any, dict[Tensor, int]]:
        used = [tensor for op in network.ops for tensor in op.inputs + op.intermediates + op.outputs]
        tensors = [t for t in dict.fromkeys(network.inputs + used + network.outputs) if t is not ABSENT]
        index = {tensor: number for number, tensor in enumerate(tensors)} | {ABSENT: -1}
        graph = schema.SubGraphT()
        graph.name = network.name
        graph.tensors = [self.tensor(tensor) for tensor in tensors]
        graph.operators = [self.op(op, index) for op in network.ops]
        graph.inputs = [index[tensor] for tensor in network.inputs]
        graph.outputs = [index[tensor] for tensor in network.outputs]
        return graph, index

    def tensor(self, tensor: Tensor) -> Any:
        stored = copy.copy(tensor.stored) or schema.TensorT()
        stored.name, stored.shape = tensor.name, list(tensor.shape)
        stored.shapeSignature = list(tensor.signature) or None
        stored.type = getattr(schema.TensorType, tensor.dtype.upper())
        stored.buffer = self.buffer(tensor.data)
        stored.quantization = schema.QuantizationParametersT()
        if tensor.scales:
            stored.quantization.scale = np.array(tensor.scales, np.float32)
            stored.quantization.zeroPoint = np.array(tensor.zero_points, np.int64)
            stored.quantization.quantizedDimension = tensor.axis
        return stored

    def op(self, op: Op, index: Mapping[Tensor, int]) -> Any:
        stored = copy.copy(op.stored) or schema.OperatorT()
        stored.opcodeIndex = self.codes.setdefault((op.kind, op.custom_name, op.version), len(self.codes))
        stored.inputs = [index[tensor] for tensor in op.inputs]
        stored.outputs = [index[tensor] for tensor in op.outputs]
        stored.intermediates = [index[tensor] for tensor in op.intermediates] or None
        stored.builtinOptions = op.options
        options_name = type(op.options).__name__.removesuffix("T") if op.options else "NONE"
        stored.builtinOptionsType = getattr(schema.BuiltinOptions, options_name)
        stored.customOptions = _array(op.custom_options)
        stored.largeCustomOptionsOffset = stored.largeCustomOptionsSize = 0
        return stored


def _array(data: bytes) -> Any:
    return np.frombuffer(data, np.uint8) if data else None


def _code(kind: str, custom_name: str, version: int) -> Any:
    code = getattr(schema.BuiltinOperator, kind)
    return make_table(
        schema.OperatorCodeT,
        builtinCode=code,
        deprecatedBuiltinCode=min(code, 127),  # the field that older readers use
        customCode=custom_name or None,
        version=version,
    )


def _signature(network: Subgraph, index: Mapping[Tensor, int]) -> Any:
    def ends(tensors: list[Tensor]) -> list[Any]:
        return [
            make_table(schema.TensorMapT, name=network.aliases.get(end, end.name), tensorIndex=index[end])
            for end in tensors
        ]

    inputs, outputs = ends(network.inputs), ends(network.outputs)
    return make_table(
        schema.SignatureDefT, signatureKey=network.signature_key, inputs=inputs, outputs=outputs
    )


def pack(network: Subgraph) -> bytes:
    """The bytes of a file that holds `network`, its metadata and its attachments.

    Metadata is copied unread, so a TFLITE_METADATA record still describes the outputs from before a repair.
    """
    writer = _Writer()
    main, index = writer.graph(network)
    model = make_table(schema.ModelT, version=3, description=network.description)
    model.subgraphs = [main, *(writer.graph(branch)[0] for branch in network.branches)]
    model.metadata = [
        make_table(schema.MetadataT, name=name, buffer=writer.buffer(data)) for name, data in network.metadata
    ]
    model.signatureDefs = None if network.signature_key is None else [_signature(network, index)]
    model.operatorCodes = [_code(*code) for code in writer.codes]
    model.buffers = [make_table(_AlignedBuffer, data=_array(data)) for data in writer.buffers]
    builder = flatbuffers.Builder(sum(map(len, writer.buffers)) + 2**16)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return attach(bytes(builder.Output()), network.attachments)


def save(path: Path, content: bytes) -> None:
    """Write all of `content` or nothing."""
    try:
        write_file(path, content)
    except OSError as error:
        raise SettingError(f"Cannot write {path}: {error.strerror}. Name another place with -o.") from error
