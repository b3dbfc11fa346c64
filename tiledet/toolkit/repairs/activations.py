"""Activations that the Edge TPU lacks, and the ops that can stand in for them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tiledet.toolkit.graph.evaluate import ELEMENTWISE, Array, evaluate
from tiledet.toolkit.graph.subgraph import CONVERSIONS, Op, Subgraph, Tensor

LeakyForm = Literal["prelu", "maximum"]

# mish(x) = x * tanh(softplus(x)). These bring x * sigmoid(slope * x + shift) to within 0.032 of it.
_MISH_SLOPE, _MISH_SHIFT = 1.265, 0.575
_MOST_ERROR = 0.05  # of a replacement, on top of rounding: room for mish's 0.032, and no other curve
_LONGEST_MISH = 24  # ops, with every conversion to float and back


@dataclass(frozen=True)
class Activation:
    name: Literal["LEAKY_RELU", "HARD_SWISH", "mish"]
    source: Tensor
    result: Tensor
    ops: list[Op]
    slope: float = 0.0  # of LEAKY_RELU below zero

    def exact(self, x: Array) -> Array:
        if self.name == "LEAKY_RELU":
            return np.where(x > 0, x, self.slope * x)
        return _mish(x) if self.name == "mish" else np.asarray(x * (x / 6 + 0.5).clip(0, 1))


@dataclass(frozen=True)
class Replacement:
    ops: list[Op]
    error: float  # the most by which it differs from the exact function, over all 256 inputs


def find_activations(network: Subgraph) -> Iterator[Activation]:
    """Each one with the conversions round it, where an old converter left it in float."""
    producers = {tensor: op for op in network.ops for tensor in op.outputs}
    has_exp = any(op.kind == "EXP" for op in network.ops)
    for op in network.ops:
        if op.kind == "LEAKY_RELU":
            yield Activation("LEAKY_RELU", *_extent(network, op, op.inputs[0]), slope=op.options.alpha)
        elif op.kind == "HARD_SWISH":
            yield Activation("HARD_SWISH", *_extent(network, op, op.inputs[0]))
        elif op.kind == "MUL" and has_exp and (source := _mish_source(op, producers)):
            yield Activation("mish", *_extent(network, op, source))


def _extent(network: Subgraph, last: Op, source: Tensor) -> tuple[Tensor, Tensor, list[Op]]:
    result = last.output
    if not source.quantised:
        source = network.before_conversions(source)
    if not result.quantised and (user := network.only_consumer(result)) and user.kind == "QUANTIZE":
        result = user.output
    return source, result, network.ancestors([result], until=[source])


def _mish(x: Array) -> Array:
    return np.asarray(x * np.tanh(np.logaddexp(0, x)))


def _mish_source(product: Op, producers: dict[Tensor, Op]) -> Tensor | None:
    """The x for which `product` gives mish(x), however the softplus is spelt."""
    for source in product.variables:
        while (before := producers.get(source)) and before.kind in CONVERSIONS:
            source = before.inputs[0]
        ops = _elementwise_from(source, product, producers)
        if any(op.kind == "EXP" for op in ops):
            x = np.linspace(-6, 6, 49)
            found = evaluate(ops, {source: x}).get(product.output)
            if found is not None and found.size == x.size and np.allclose(found.ravel(), _mish(x), atol=0.02):
                return source
    return None


def _elementwise_from(source: Tensor, last: Op, producers: dict[Tensor, Op]) -> list[Op]:
    """The ops from `source` to `last` in running order, if they are few and work on it value by value."""
    ops, pending = [], [last]
    while pending:
        ops.append(op := pending.pop(0))
        if op.kind not in ELEMENTWISE or len(ops) > 2 * _LONGEST_MISH:
            return []
        pending += [producers[t] for t in op.variables if t is not source and t in producers]
    return list(dict.fromkeys(reversed(ops)))


def replacement(activation: Activation, leaky_form: LeakyForm = "prelu") -> Replacement | None:
    """Mappable ops that compute nearly the same, if there are any."""
    x, y = activation.source, activation.result
    if not (x.quantised and y.quantised and x.dtype == y.dtype and x.scale and y.scale and len(x.shape) > 1):
        return None
    if activation.name == "LEAKY_RELU":
        ops = (_prelu if leaky_form == "prelu" else _maximum)(x, y, activation.slope)
    elif len(x.shape) == 4:
        ops = (_gated_mish if activation.name == "mish" else _gated_hard_swish)(x, y)
    else:
        return None
    error = 0.0 if activation.name == "LEAKY_RELU" else _error(activation, ops)
    return Replacement(ops, error) if error <= _MOST_ERROR + y.scale else None


def _error(activation: Activation, ops: list[Op]) -> float:
    """Put all 256 input values through `ops`, rounding after each as the device does."""
    x, y = activation.source, activation.result
    limits = np.iinfo(x.dtype)
    known = {x: x.real(np.arange(limits.min, limits.max + 1))}
    for op in ops:
        if op.kind == "DEPTHWISE_CONV_2D":
            weight, bias = (tensor.real(tensor.values()).flat[0] for tensor in op.inputs[1:])
            made = known[x] * weight + bias
        else:
            made = evaluate([op], known)[op.output]
        known[op.output] = op.output.real(op.output.quantise(made))
    return float(np.abs(known[y] - y.real(y.quantise(activation.exact(known[x])))).max())


def make_constant(name: str, shape: tuple[int, ...], value: float, dtype: str) -> Tensor:
    """An 8-bit constant that holds `value` exactly."""
    zero_point = 0 if dtype == "int8" else 128
    level = zero_point + 127 * int(np.sign(value))
    return Tensor.of(name, np.full(shape, level, dtype), [abs(value) / 127 or 1.0], zero_point)


def affine(x: Tensor, y: Tensor, slope: float, shift: float) -> Op:
    """y = slope * x + shift as a 1x1 depthwise convolution: one op, and one that always maps."""
    channels = x.shape[3]
    weights = make_constant(f"{y.name}/slope", (1, 1, 1, channels), slope, x.dtype)
    scale = x.scale * weights.scale
    bias = Tensor.of(f"{y.name}/shift", np.full(channels, round(shift / scale), np.int32), [scale])
    options = schema.DepthwiseConv2DOptionsT()
    options.padding = schema.Padding.VALID
    options.strideH = options.strideW = options.depthMultiplier = 1
    return Op("DEPTHWISE_CONV_2D", [x, weights, bias], [y], 3 if x.dtype == "int8" else 1, options)


def simple(kind: str, inputs: list[Tensor], output: Tensor) -> Op:
    """An op whose version 2 is the one for int8."""
    options = schema.MulOptionsT() if kind == "MUL" else None
    return Op(kind, inputs, [output], 2 if output.dtype == "int8" else 1, options)


def _prelu(x: Tensor, y: Tensor, slope: float) -> list[Op]:
    # The compiler takes a slope that varies along channels only, in the shape that Keras gives it.
    shape = (1,) * (len(x.shape) - 2) + x.shape[-1:]
    return [Op("PRELU", [x, make_constant(f"{y.name}/slope", shape, slope, x.dtype)], [y])]


def _maximum(x: Tensor, y: Tensor, slope: float) -> list[Op]:
    # MAXIMUM needs its inputs on its output's scale. The MUL writes on that; only x may need moving.
    scaled = y.derive("scaled")
    ops = [simple("MUL", [x, make_constant(f"{y.name}/slope", (1,) * len(x.shape), slope, x.dtype)], scaled)]
    if (x.scales, x.zero_points) != (y.scales, y.zero_points):
        ops.append(Op("QUANTIZE", [x], [x := y.derive("rescaled")]))
    return [*ops, simple("MAXIMUM" if slope <= 1 else "MINIMUM", [x, scaled], y)]


def _derive_with_span(y: Tensor, suffix: str, low: float, step: float) -> Tensor:
    zero_point = int(np.iinfo(y.dtype).min) - round(low / step)
    return y.derive(suffix, scales=(step,), zero_points=(zero_point,))


def _gated_hard_swish(x: Tensor, y: Tensor) -> list[Op]:
    gate = _derive_with_span(y, "gate", 0, 1 / 255)  # it can hold only 0 to 1, which is the clipping
    return [affine(x, gate, 1 / 6, 0.5), simple("MUL", [x, gate], y)]


def _gated_mish(x: Tensor, y: Tensor) -> list[Op]:
    logit, gate = _derive_with_span(y, "logit", -8, 1 / 16), _derive_with_span(y, "gate", 0, 1 / 256)
    return [
        affine(x, logit, _MISH_SLOPE, _MISH_SHIFT),
        simple("LOGISTIC", [logit], gate),
        simple("MUL", [x, gate], y),
    ]
