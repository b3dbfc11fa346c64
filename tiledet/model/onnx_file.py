"""What an `.onnx` file says about itself. It is read without the engine that runs it."""

import ast
import json
from pathlib import Path
from typing import Any

import numpy as np

from tiledet.errors import ModelError
from tiledet.model.graph import Graph, Tensor, read_file, reporting_damage

_LITERALS = ("names", "end2end", "args", "imgsz")  # Ultralytics stores these as Python prints them


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def read_onnx(path: Path) -> Graph:
    content = read_file(path)
    try:
        import onnx
    except ImportError:
        raise ModelError(f"To run {path}, install two more packages: pip install openvino onnx") from None
    from google.protobuf.message import DecodeError

    with reporting_damage(path, DecodeError, SyntaxError, onnx.shape_inference.InferenceError):
        model = onnx.load_model_from_string(content)
        stored = {entry.key: entry.value for entry in model.metadata_props}
        facts = {key: _read_literal(stored[key]) for key in _LITERALS if key in stored}
        weights = {tensor.name for tensor in model.graph.initializer}  # old files list them as inputs
        inputs = [end for end in model.graph.input if end.name not in weights]
        if not _is_fixed(inputs[0]):
            _fix_size(inputs[0], facts.get("imgsz"))
        if not all(map(_is_fixed, model.graph.output)):
            model = onnx.shape_inference.infer_shapes(model, data_prop=True)

        def describe(end: Any) -> Tensor:
            dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(end.type.tensor_type.elem_type))
            return Tensor(end.name, tuple(side.dim_value for side in _sides(end)), dtype)

        if not all(map(_is_fixed, [*inputs, *model.graph.output])):
            raise ModelError(
                f"Cannot use {path}, because its input or outputs have no fixed size: "
                "export it with fixed sizes (dynamic=False), and without NMS."
            )
        facts["task"] = stored.get("task", "detect")
        return Graph(
            inputs=tuple(map(describe, inputs)),
            outputs=tuple(map(describe, model.graph.output)),
            has_sigmoid=any(node.op_type == "Sigmoid" for node in model.graph.node),
            attachments={"metadata.json": json.dumps(facts).encode()},
            content=content,
        )


def _read_literal(text: str) -> Any:
    """None for what another exporter has put under the same key."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return None


def _sides(end: Any) -> Any:
    return end.type.tensor_type.shape.dim


def _is_fixed(end: Any) -> bool:
    return all(side.dim_value > 0 for side in _sides(end))


def _fix_size(end: Any, size_hw: Any) -> None:
    """Give the free sides of a channels-first input a batch of 1, and the size that it was exported at."""
    for side, length in zip(_sides(end), [1, 3, *(size_hw or ())], strict=False):
        if side.dim_value <= 0:
            side.dim_value = length
