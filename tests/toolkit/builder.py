"""Small 8-bit models with random weights, for the ops and heads that no real model at hand has."""

import itertools

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from tiledet.toolkit.graph.subgraph import Op, Subgraph, Tensor
from tiledet.toolkit.graph.writer import pack

VERSIONS = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "QUANTIZE": 1, "RESHAPE": 1, "HARD_SWISH": 1, "CUSTOM": 1}
PROBABILITY = (0, 255 / 256)
ANCHORS = [[10, 13], [16, 30], [33, 23], [30, 61], [62, 45], [59, 119]]


def options(kind, **fields):
    made = getattr(schema, f"{kind}OptionsT")()
    vars(made).update(fields)
    return made


def ints(values):
    return Tensor.of("ints", np.array(values, np.int32))


def run(content, *inputs):
    """The outputs of a model file, as real values."""
    interpreter = Interpreter(model_content=content, num_threads=1)
    interpreter.allocate_tensors()
    for details, values in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], values)
    interpreter.invoke()
    ends = [(end["index"], *end["quantization"]) for end in interpreter.get_output_details()]
    return [
        (interpreter.get_tensor(index).astype(float) - zero) * (scale or 1) for index, scale, zero in ends
    ]


def noise(tensor):
    limits = np.iinfo(tensor.dtype)
    return np.random.default_rng(1).integers(limits.min, limits.max + 1, tensor.shape).astype(tensor.dtype)


class Builder:
    """A `span` is the lowest and highest real value of a tensor; "float" leaves it unquantised."""

    def __init__(self, shape=(1, 16, 16, 3), span=(0, 1), dtype="int8"):
        self.dtype, self.ops, self.numbers = dtype, [], itertools.count()
        self.random = np.random.default_rng(0)
        self.input = self.tensor(shape, span)

    def tensor(self, shape, span):
        name = f"tensor_{next(self.numbers)}"
        if isinstance(span, str):
            return Tensor(name, tuple(shape), {"float": "float32"}.get(span, span))
        if isinstance(span, Tensor):
            return Tensor(name, tuple(shape), span.dtype, span.scales, span.zero_points)
        step = float(np.float32((span[1] - span[0]) / 255))
        return Tensor(
            name, tuple(shape), self.dtype, (step,), (np.iinfo(self.dtype).min - round(span[0] / step),)
        )

    def constant(self, values, like):
        values = np.asarray(values, float)
        span = (min(values.min(), 0), max(values.max(), 1e-6)) if like.quantised else "float"
        tensor = self.tensor(values.shape, span)
        return tensor.with_values(np.asarray(tensor.quantise(values)))

    def op(self, kind, inputs, shape=None, span=None, options=None, version=None):
        first = next(tensor for tensor in inputs if not tensor.constant)
        output = self.tensor(first.shape if shape is None else shape, span or first)
        version = version or (VERSIONS.get(kind, 2) if first.dtype == "int8" else 1)
        self.ops.append(Op(kind, list(inputs), [output], version, options))
        return output

    def conv(self, x, filters=8, size=1, stride=1, span=(-4, 4), groups=1, gain=1.0, shift=0.0, **more):
        shape = (filters, size, size, x.shape[3] // groups)
        real = self.random.normal(0, 2 * gain / np.sqrt(np.prod(shape[1:])), shape)
        peaks = (
            np.abs(real).max((1, 2, 3)) if self.dtype == "int8" else np.abs(real).max(keepdims=True).ravel()
        )
        scales, zero = peaks / 127, 0 if self.dtype == "int8" else 128
        stored = (np.rint(real / scales[:, None, None, None]) + zero).astype(self.dtype)
        shifts = (shift + self.random.normal(0, 0.2, filters)) / (scales * x.scale)
        constants = [
            Tensor.of("weights", stored, scales, zero),
            Tensor.of("bias", np.int32(shifts), scales * x.scale),
        ]
        made = (1, -(-x.shape[1] // stride), -(-x.shape[2] // stride), filters)
        return self.op(
            "CONV_2D", [x, *constants], made, span, options("Conv2D", strideH=stride, strideW=stride), **more
        )

    def arithmetic(self, kind, a, b, span):
        b = b if isinstance(b, Tensor) else self.constant(b, like=a)
        a = a if isinstance(a, Tensor) else self.constant(a, like=b)
        return self.op(kind, [a, b], np.broadcast_shapes(a.shape, b.shape), span, options(kind.capitalize()))

    def sigmoid(self, x):
        return self.op("LOGISTIC", [x], span=PROBABILITY)

    def reshape(self, x, *shape):
        return self.op("RESHAPE", [x, ints(shape)], shape)

    def transpose(self, x, *order):
        return self.op("TRANSPOSE", [x, ints(order)], [x.shape[axis] for axis in order])

    def slice(self, x, axis, first, last):
        begin, shape = [0] * len(x.shape), list(x.shape)
        begin[axis], shape[axis] = first, last - first
        return self.op("SLICE", [x, ints(begin), ints(shape)], shape)

    def concat(self, parts, axis, span=None):
        parts = [self.op("QUANTIZE", [part], span=span) for part in parts] if span else parts
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.op("CONCATENATION", parts, shape, options=options("Concatenation", axis=axis))

    def pad(self, x, rows=(0, 0), columns=(0, 0), channels=(0, 0)):
        sides = np.array([(0, 0), rows, columns, channels])
        return self.op("PAD", [x, ints(sides)], (x.shape + sides.sum(1)).tolist())

    def in_float(self, kind, x, span, **more):
        """An op as an old converter leaves it when it has no 8-bit kernel."""
        made = self.op(kind, [self.op("DEQUANTIZE", [x], span="float")], **more)
        return self.op("QUANTIZE", [made], span=span)

    def mish(self, x):
        real = self.op("DEQUANTIZE", [x], span="float")
        softplus = self.op("LOG", [self.arithmetic("ADD", self.op("EXP", [real]), 1.0, "float")])
        gate = self.op("QUANTIZE", [self.op("TANH", [softplus])], span=(0, 1))
        return self.arithmetic("MUL", x, gate, (-0.4, 4))

    def network(self, *outputs, **more):
        return Subgraph([self.input], list(outputs), list(self.ops), **more)

    def save(self, folder, *outputs, **more):
        path = folder / "model.tflite"
        path.write_bytes(pack(self.network(*outputs, **more)))
        return path


def _features(b):
    """Features round zero, so that the biases decide how many cells see an object."""
    fine = b.conv(b.arithmetic("SUB", b.input, 0.5, (-0.5, 0.5)), size=8, stride=8, gain=2)
    return {8: fine, 16: b.conv(fine, size=2, stride=2, gain=0.5)}


def _cells(x):
    return np.indices(x.shape[1:3]).reshape(2, -1)[::-1].T


def yolov8(classes, size_wh=(96, 64), join_first=True, in_pixels=False, box_shift=0.0):
    """The builder and the decoded output, in the two layouts that Ultralytics has exported."""
    b = Builder((1, *size_wh[::-1], 3))
    levels = _features(b)

    def flat(x):
        return b.reshape(b.transpose(x, 0, 3, 1, 2), 1, x.shape[3], x.shape[1] * x.shape[2])

    bias = np.tile(6 - np.arange(16.0), 4)  # towards short distances
    pairs = [
        (
            b.conv(x, 64, span=(-16, 8), shift=bias),
            b.conv(x, classes, span=(-16, 8), gain=0.7, shift=-1.5 - 0.8 * np.log(classes)),
        )
        for x in levels.values()
    ]
    if join_first:
        joined = b.concat([flat(b.concat(pair, 3)) for pair in pairs], 2)
        bins, logits = b.slice(joined, 1, 0, 64), b.slice(joined, 1, 64, 64 + classes)
    else:
        logits, bins = (b.concat([flat(pair[side]) for pair in pairs], 2) for side in (1, 0))
    count = bins.shape[2]
    odds = b.transpose(b.reshape(bins, 1, 4, 16, count), 0, 1, 3, 2)
    odds = b.op("SOFTMAX", [odds], span=PROBABILITY, options=options("Softmax", beta=1.0))
    steps = Tensor.of("steps", np.int8(np.arange(16) * 8).reshape(1, 1, 1, 16), [1 / 8])
    zero = Tensor.of("zero", np.int32([0]), [odds.scale / 8])
    sides = b.op(
        "CONV_2D", [odds, steps, zero], (1, 4, count, 1), (0, 15), options("Conv2D", strideH=1, strideW=1)
    )
    sides = b.reshape(sides, 1, 4, count)
    centres = np.concatenate([_cells(x) + 0.5 + box_shift for x in levels.values()]).T[None]
    strides = np.concatenate([np.full(len(_cells(x)), stride) for stride, x in levels.items()])
    near, far = b.slice(sides, 1, 0, 2), b.slice(sides, 1, 2, 4)
    middle = b.arithmetic(
        "ADD", b.arithmetic("MUL", b.arithmetic("SUB", far, near, (-8, 8)), 0.5, (-4, 4)), centres, (-4, 20)
    )
    cells = b.concat([middle, b.arithmetic("ADD", near, far, (0, 16))], 1, (-4, 20))
    unit, span = (np.ones(4), (0, 200)) if in_pixels else (np.tile(size_wh, 2), (0, 1.5))
    boxes = b.arithmetic("MUL", cells, (strides / unit[:, None])[None], span)
    return b, b.concat([boxes, b.sigmoid(logits)], 1, span)


def yolov5(classes, size_wh=(96, 64), darknet=False):
    b = Builder((1, *size_wh[::-1], 3))
    rows = []
    for (stride, x), anchors in zip(_features(b).items(), np.reshape(ANCHORS, (2, 3, 2)), strict=True):
        shift = np.tile([0, 0, -0.5, -0.5, -2, *[1] * classes], 3)
        gain = np.tile([0.3, 0.3, 0.1, 0.1, 0.7, *[1] * classes], 3)[:, None, None, None]
        logits = b.conv(x, 3 * (5 + classes), span=(-8, 8), gain=gain, shift=shift)
        logits = b.reshape(logits, 1, len(_cells(x)), 3, 5 + classes)
        offset, size = b.sigmoid(b.slice(logits, 3, 0, 2)), b.slice(logits, 3, 2, 4)
        if darknet:
            corner, growth = _cells(x), b.in_float("EXP", size, (0, 4))
        else:
            corner, offset, size = _cells(x) - 0.5, b.arithmetic("MUL", offset, 2, (0, 2)), b.sigmoid(size)
            growth = b.arithmetic("MUL", b.arithmetic("MUL", size, size, (0, 1)), 4, (0, 4))
        xy = b.arithmetic("ADD", offset, corner[None, :, None], (-1, max(x.shape[1:3]) + 1))
        xy = b.arithmetic("MUL", xy, stride / np.array(size_wh), (0, 2))
        wh = b.arithmetic("MUL", growth, anchors / size_wh, (0, 2))
        joined = b.concat([xy, wh, b.sigmoid(b.slice(logits, 3, 4, 5 + classes))], 3, (0, 2))
        rows.append(b.reshape(joined, 1, 3 * len(corner), 5 + classes))
    return b, b.concat(rows, 1)
