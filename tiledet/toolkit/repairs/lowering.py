"""Give ops the older version that computes the same, so that every compiler can read them."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from tiledet.toolkit.graph.subgraph import Op, Subgraph
from tiledet.toolkit.graph.versions import CHIP_BYTES, OLDEST, interpreter_needed
from tiledet.toolkit.repairs.activations import simple

# A file lists one version for each kind of op: the highest that any op of the kind needs. So one grouped
# convolution or one int64 ADD marks all the others. These are the versions that plain int8 ops need.
INT8_VERSION = {
    "CONV_2D": 3,
    "DEPTHWISE_CONV_2D": 3,
    "TRANSPOSE_CONV": 3,
    "FULLY_CONNECTED": 4,
    "QUANTIZE": 1,
} | dict.fromkeys(
    "ADD AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION DEQUANTIZE LOGISTIC MAX_POOL_2D MAXIMUM MEAN MINIMUM "  # noqa: SIM905
    "MUL PACK PAD REDUCE_MAX REDUCE_MIN RELU RELU6 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE SOFTMAX "
    "SPLIT STRIDED_SLICE SUB TANH TRANSPOSE".split(),
    2,
)
_FUSED_KINDS = {schema.ActivationFunctionType.RELU: "RELU", schema.ActivationFunctionType.RELU6: "RELU6"}


def is_grouped(op: Op) -> bool:
    shapes = [tensor.shape for tensor in op.inputs[:2]]
    return op.kind == "CONV_2D" and len(shapes[0]) == 4 and shapes[0][3] != shapes[1][3]


def can_lower(op: Op) -> bool:
    """Whether `op` is marked as newer than it need be."""
    if op.version <= INT8_VERSION.get(op.kind, op.version) or interpreter_needed(op) <= OLDEST:
        return False
    if op.kind in ("QUANTIZE", "DEQUANTIZE"):
        tensors = op.inputs + op.outputs
        return all(t.dtype == "float32" or (t.quantised and len(t.scales) == 1) for t in tensors)
    if not all(t.quantised and len(t.scales) == 1 and len(t.shape) <= 4 for t in op.variables + op.outputs):
        return False
    match op.kind:
        case "CONV_2D" | "DEPTHWISE_CONV_2D":
            return (
                op.inputs[1].constant and op.inputs[1].quantised and (not is_grouped(op) or _can_ungroup(op))
            )
        case "FULLY_CONNECTED":
            weights = op.inputs[1]
            plain = weights.quantised and len(weights.scales) == 1 and len(op.output.shape) == 2
            return plain and len(op.inputs) == 3 and bool(op.inputs[2].data)
        case "TRANSPOSE_CONV":
            return op.inputs[1].quantised and op.fused_activation in (0, *_FUSED_KINDS)
        case "STRIDED_SLICE":
            options = op.options
            return not (options.ellipsisMask or options.newAxisMask or getattr(options, "offset", False))
        case "RESIZE_BILINEAR":
            return not (op.options and op.options.halfPixelCenters)
        case "RESIZE_NEAREST_NEIGHBOR":
            return _picks_the_same_pixels(op)
    return True


def lower(network: Subgraph, op: Op) -> None:
    """Lower an op for which `can_lower` holds. Every result stays the same, bit for bit."""
    if is_grouped(op):
        _ungroup(op)
    elif op.kind == "RESIZE_NEAREST_NEIGHBOR":
        op.options = schema.ResizeNearestNeighborOptionsT()
    elif op.kind == "TRANSPOSE_CONV" and op.fused_activation:
        result, op.outputs = op.output, [op.output.derive("linear")]
        network.substitute(op, [op, simple(_FUSED_KINDS[op.fused_activation], [op.output], result)])
        op.options.fusedActivationFunction = schema.ActivationFunctionType.NONE
    op.version = INT8_VERSION[op.kind]


def _picks_the_same_pixels(resize: Op) -> bool:
    """Whether version 3's options make no difference at these sizes, by the kernel's own arithmetic."""
    options = resize.options or schema.ResizeNearestNeighborOptionsT()

    def sources(before: int, after: int, align_corners: bool, half_pixel: bool) -> NDArray[np.float32]:
        ends = int(align_corners and after > 1)
        scale = np.float32(before - ends) / np.float32(after - ends)
        positions = (np.arange(after, dtype=np.float32) + np.float32(half_pixel / 2)) * scale
        return np.asarray(np.floor(positions + np.float32(align_corners / 2)).clip(0, before - 1))

    sizes = list(zip(resize.inputs[0].shape[1:3], resize.output.shape[1:3], strict=True))
    return resize.inputs[1].constant and all(
        0 < after <= 2**16
        and np.array_equal(
            sources(before, after, options.alignCorners, options.halfPixelCenters),
            sources(before, after, False, False),
        )
        for before, after in sizes
    )


def _can_ungroup(op: Op) -> bool:
    weights = op.inputs[1]
    groups, left_over = divmod(op.inputs[0].shape[3], weights.shape[3])
    fits = weights.shape[3] == 1 or weights.size * groups <= CHIP_BYTES
    return groups > 0 and not left_over and weights.shape[0] % groups == 0 and fits


def _ungroup(op: Op) -> None:
    """A convolution with one channel a group is a depthwise one. Any other is a full one, mostly of zeros."""
    weights, channels = op.inputs[1], op.inputs[0].shape[3]
    filters, height, width, group_size = weights.shape
    groups = channels // group_size
    if group_size == 1:
        op.inputs[1] = weights.with_values(weights.values().transpose(3, 1, 2, 0))
        op.inputs[1].axis = 3
        options = schema.DepthwiseConv2DOptionsT()
        vars(options).update(
            {name: value for name, value in vars(op.options).items() if name in vars(options)}
        )
        options.depthMultiplier = filters // groups
        op.kind, op.options = "DEPTHWISE_CONV_2D", options
    else:
        full = np.full((filters, height, width, groups, group_size), weights.zero_point, weights.dtype)
        full[np.arange(filters), :, :, np.arange(filters) // (filters // groups)] = weights.values()
        op.inputs[1] = weights.with_values(full.reshape(filters, height, width, channels))
