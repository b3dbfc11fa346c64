"""Write the model as a full-integer .tflite file, with no need of TensorFlow."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from ai_edge_litert import schema_py_generated as schema

from tiledet.toolkit.graph.subgraph import Op, Subgraph, Tensor, make_table
from tiledet.toolkit.graph.writer import pack
from tiledet.toolkit.repairs.lowering import INT8_VERSION
from tiledet.training.architecture import SIZE_PX, Conv, Layer, TorchModel
from tiledet.training.quantise import WEIGHT_LEVELS, Statistics, round_weights


def export(model: TorchModel, statistics: Statistics | None, names: Sequence[str]) -> bytes:
    """The model file, with its class names. Without `statistics` it is in float."""
    builder = _Builder(statistics)
    source = image = builder.make_activation("image", (1, SIZE_PX, SIZE_PX, 3))
    if statistics is not None:
        source = Tensor("rgb", image.shape, "uint8", (1 / 255,), (0,))
        builder.add_op("QUANTIZE", [source], image)
    tensors = {"image": image}
    for layer in model.layers:
        if layer.name in model.convs:
            skip = tensors[layer.skip] if layer.skip else None
            tensors[layer.name] = builder.add_convolution(
                model.convs[layer.name], tensors[layer.source], skip
            )
        else:
            tensors[layer.name] = builder.add_resampling(layer, tensors[layer.source])
    outputs = [tensors[layer.name] for layer in model.layers if layer.op == "output"]
    attachments = {"tiledet.json": json.dumps({"version": 1, "names": list(names)}).encode()}
    return pack(Subgraph([source], outputs, builder.ops, description="tiledet", attachments=attachments))


class _Builder:
    def __init__(self, statistics: Statistics | None) -> None:
        self.statistics = statistics
        self.ops: list[Op] = []

    def make_activation(self, name: str, shape: tuple[int, ...]) -> Tensor:
        if self.statistics is None:
            return Tensor(name, shape, "float32")
        low, high = self.statistics.ranges[name]
        scale = (high - low) / 255
        return Tensor(name, shape, "int8", (scale,), (round(-128 - low / scale),))

    def add_op(self, kind: str, inputs: list[Tensor], output: Tensor, options: Any = None) -> Tensor:
        self.ops.append(Op(kind, inputs, [output], INT8_VERSION[kind], options))
        return output

    def add_convolution(self, conv: Conv, source: Tensor, skip: Tensor | None) -> Tensor:
        layer, (_, height, width, channels) = conv.layer, source.shape
        shape = (1, height // layer.stride, width // layer.stride, layer.channels)
        if layer.pads_top_left:
            amounts = Tensor.of(f"{source.name}/pad", np.array([[0, 0], [1, 0], [1, 0], [0, 0]], np.int32))
            padded = replace(source, name=f"{source.name}/padded", shape=(1, height + 1, width + 1, channels))
            source = self.add_op("PAD", [source, amounts], padded, schema.PadOptionsT())
        none = schema.ActivationFunctionType.NONE
        activation = schema.ActivationFunctionType.RELU if layer.relu else none
        options = make_table(
            schema.Conv2DOptionsT,
            padding=schema.Padding.VALID if layer.pads_top_left else schema.Padding.SAME,
            strideW=layer.stride,
            strideH=layer.stride,
            fusedActivationFunction=none if skip else activation,
        )
        output = self.make_activation(f"{layer.name}/sum" if skip else layer.name, shape)
        self.add_op("CONV_2D", [source, *self._make_weights(conv, source)], output, options)
        if skip is None:
            return output
        total = self.make_activation(layer.name, shape)
        options = make_table(schema.AddOptionsT, fusedActivationFunction=activation)
        return self.add_op("ADD", [output, skip], total, options)

    def add_resampling(self, layer: Layer, source: Tensor) -> Tensor:
        """These operations cannot change the quantisation, so the output takes the input's."""
        size = [side * 2 if layer.op == "upsample" else side // layer.stride for side in source.shape[1:3]]
        output = replace(source, name=layer.name, shape=(1, *size, layer.channels))
        if layer.op == "upsample":
            inputs = [source, Tensor.of(f"{layer.name}/size", np.array(size, np.int32))]
            return self.add_op(
                "RESIZE_NEAREST_NEIGHBOR", inputs, output, schema.ResizeNearestNeighborOptionsT()
            )
        options = make_table(
            schema.Pool2DOptionsT,
            padding=schema.Padding.SAME,
            strideW=layer.stride,
            strideH=layer.stride,
            filterWidth=layer.kernel,
            filterHeight=layer.kernel,
        )
        return self.add_op("MAX_POOL_2D", [source], output, options)

    @torch.no_grad()
    def _make_weights(self, conv: Conv, source: Tensor) -> list[Tensor]:
        name, (weight, bias) = conv.layer.name, conv.fold()
        scales = bias_scales = torch.empty(0)
        if self.statistics is not None:
            # A dead channel has next to no weights; the floor keeps its bias within int32.
            floor = (bias.abs() / source.scale / 2**24).clamp(min=1e-7)
            scales = torch.maximum(weight.abs().amax((1, 2, 3)) / WEIGHT_LEVELS, floor)
            bias_scales = scales * source.scale
            weight = round_weights(weight / scales[:, None, None, None], self.statistics.spreads[name])
            bias = (bias / bias_scales).round().int()
        return [
            Tensor.of(f"{name}/weight", weight.permute(0, 2, 3, 1).numpy(), scales.tolist()),
            Tensor.of(f"{name}/bias", bias.numpy(), bias_scales.tolist()),
        ]
