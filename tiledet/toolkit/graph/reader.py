"""Reading a `.tflite` file into a `Subgraph`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from tiledet.model.attachments import read_attachments
from tiledet.model.graph import reporting_damage
from tiledet.model.tflite_file import read_model_bytes
from tiledet.toolkit.graph.soundness import require, validate
from tiledet.toolkit.graph.subgraph import ABSENT, Op, Subgraph, Tensor

MAX_RECORDS = 50_000  # tensors, ops and buffers together; the largest YOLO has about 4,000

_KINDS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_DTYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}


def read_network(path: Path) -> Subgraph:
    content = read_model_bytes(path)
    with reporting_damage(path):
        return unpack(content)


class _Metered(bytes):
    """Bytes that refuse to be copied many times over, as wrong string lengths would have them be."""

    copied = 0

    def __getitem__(self, key: Any) -> Any:
        return self.count_copy(super().__getitem__(key))

    def count_copy(self, part: Any) -> bytes:
        self.copied += len(part)
        require(self.copied <= 2 * len(self) + 2**20, "parts of the file overlap")
        return bytes(part)


def unpack(content: bytes) -> Subgraph:
    """The network in a file's bytes."""
    metered = _Metered(content)
    root = schema.Model.GetRootAs(metered)
    _limit_records(root)
    model = schema.ModelT.InitFromObj(root)
    require(model.version == 3, "unknown schema")
    buffers = [_buffer(stored, metered) for stored in model.buffers or []] or [b""]
    tensors = [[_tensor(stored, buffers) for stored in graph.tensors] for graph in model.subgraphs]
    network, *branches = (
        _graph(graph, known, model.operatorCodes, metered)
        for graph, known in zip(model.subgraphs, tensors, strict=True)
    )
    network.branches = branches
    network.description = _text(model.description)
    network.metadata = [(_text(entry.name), buffers[entry.buffer]) for entry in model.metadata or []]
    network.attachments = read_attachments(content)
    for signature in (model.signatureDefs or [])[:1]:
        ends = (signature.inputs or []) + (signature.outputs or [])
        network.signature_key = _text(signature.signatureKey)
        network.aliases = {tensors[0][end.tensorIndex]: _text(end.name) for end in ends}
    validate(network)
    return network


def _limit_records(root: Any) -> None:
    """Count before unpacking: one wrong length would have the object API build millions of records."""
    counted = 0

    def records(table: Any, name: str) -> Iterator[Any]:
        nonlocal counted
        length = getattr(table, f"{name}Length")()
        counted += length
        require(counted <= MAX_RECORDS, "too many records")
        return map(getattr(table, name), range(length))

    for name in ("Buffers", "OperatorCodes", "Metadata"):
        records(root, name)
    for signature in records(root, "SignatureDefs"):
        records(signature, "Inputs")
        records(signature, "Outputs")
    for graph in records(root, "Subgraphs"):
        records(graph, "Operators")
        for tensor in records(graph, "Tensors"):
            records(tensor, "VariantTensors")
            if sparsity := tensor.Sparsity():
                records(sparsity, "DimMetadata")


def _text(stored: bytes | None) -> str:
    return (stored or b"").decode(errors="replace")


def _numbers(stored: Any, most: int) -> tuple[Any, ...]:
    if stored is None:
        return ()
    require(len(stored) <= most, "a list is too long")
    return tuple(stored.tolist())


def _bytes(stored: Any, offset: int, size: int, content: _Metered) -> bytes:
    """Newer exporters put data after the flatbuffer, and record where."""
    if offset > 1:
        require(offset + size <= len(content), "data lies past the end")
        return bytes(content[offset : offset + size])
    return b"" if stored is None else content.count_copy(stored)


def _buffer(stored: Any, content: _Metered) -> bytes:
    return _bytes(stored.data, stored.offset, stored.size, content)


def _tensor(stored: Any, buffers: list[bytes]) -> Tensor:
    shape = _numbers(stored.shape, 16)
    quantisation = stored.quantization or schema.QuantizationParametersT()
    scales = _numbers(quantisation.scale, max((1, *shape)))
    zero_points = _numbers(quantisation.zeroPoint, max((1, *shape))) or (0,)
    return Tensor(
        name=_text(stored.name),
        shape=shape,
        dtype=_DTYPES[stored.type],
        scales=scales,
        zero_points=zero_points * len(scales) if len(zero_points) == 1 else zero_points,
        axis=quantisation.quantizedDimension if len(shape) > 1 else 0,
        data=buffers[stored.buffer] or None,
        signature=_numbers(stored.shapeSignature, 16),
        stored=stored,
    )


def _graph(graph: Any, tensors: list[Tensor], codes: list[Any], content: _Metered) -> Subgraph:
    by_index = dict(enumerate(tensors)) | {-1: ABSENT}

    def named(indexes: Any) -> list[Tensor]:
        return [by_index[index] for index in _numbers(indexes, 1024)]

    def op(stored: Any) -> Op:
        code = codes[stored.opcodeIndex]
        custom = (stored.customOptions, stored.largeCustomOptionsOffset, stored.largeCustomOptionsSize)
        return Op(
            kind=_KINDS[max(code.builtinCode, code.deprecatedBuiltinCode)],
            inputs=named(stored.inputs),
            outputs=named(stored.outputs),
            version=code.version,
            options=stored.builtinOptions,
            custom_name=_text(code.customCode),
            custom_options=_bytes(*custom, content),
            intermediates=named(stored.intermediates),
            stored=stored,
        )

    ops = [op(stored) for stored in graph.operators or []]
    return Subgraph(named(graph.inputs), named(graph.outputs), ops, _text(graph.name))
