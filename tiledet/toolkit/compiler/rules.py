"""Why the compiler would refuse one op, judged by that op alone.

The rules come from Coral's table of supported operations and from real compiler logs. Size limits are not
published and success is not monotonic in size, so a rule about size is never `certain`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from tiledet.toolkit.graph.subgraph import CONVOLUTIONS, EIGHT_BIT, FLOAT, Op, Subgraph
from tiledet.toolkit.graph.versions import CHIP_BYTES, NEED_RUNTIME_14, Target
from tiledet.toolkit.repairs.edits import padded_on_top
from tiledet.toolkit.repairs.lowering import is_grouped

SUPPORTED = frozenset(
    "ADD AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS FULLY_CONNECTED "  # noqa: SIM905
    "L2_NORMALIZATION LOGISTIC LSTM MAX_POOL_2D MAXIMUM MEAN MINIMUM MUL PACK PAD PRELU QUANTIZE REDUCE_MAX "
    "REDUCE_MIN RELU RELU6 RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR RSQRT SLICE SOFTMAX "
    "SPACE_TO_DEPTH SPLIT SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM TANH TRANSPOSE TRANSPOSE_CONV "
    "UNIDIRECTIONAL_SEQUENCE_LSTM".split()
)

# In values. Each lies between the largest that real logs show mapped and the smallest they show refused.
_MOST_TRANSPOSED = 74_000  # 20 x 20 x 144 maps, and 40 x 40 x 67 does not
_MOST_RESHAPED = 150_000  # 1600 x 3 x 85 to 4800 x 85 does not map
_MOST_REGROUPED = 450_000  # by a RESHAPE from one 4-D shape to another; 40 x 40 x 255 maps
_MOST_JOINED_FLAT = 250_000  # 3852 x 9 maps, and 3087 x 85 does not
# No refusal is known near these two: they are twice the most that was seen to map.
_MOST_UPSAMPLED = 1_640_000
_MOST_BILINEAR_FACTOR = 4


@dataclass(frozen=True)
class Fault:
    cause: str
    reason: str  # completes "This op ..."
    certain: bool = True


def find_fault(network: Subgraph, op: Op, target: Target) -> Fault | None:
    """The first reason for which `op` itself would stay on the CPU."""
    return next(_faults(network, op, target), None)


def _faults(network: Subgraph, op: Op, target: Target) -> Iterator[Fault]:
    types = {tensor.dtype for tensor in op.variables + op.outputs} - {*EIGHT_BIT}
    if "LSTM" in op.kind:
        types -= {"int16"}  # its cell state
    if target.rejects(op):
        yield Fault("op-version", f"version {op.version} is too new for compiler {target.compiler}")
    if op.kind not in (*SUPPORTED, "DEQUANTIZE"):
        yield Fault("unsupported-op", "does not exist on the Edge TPU")
    if types:
        cause = "float" if types.intersection(FLOAT) else "wide-integers"
        yield Fault(cause, f"works on {min(types)}, and the Edge TPU only on 8-bit values")
    if any(length > 1 for tensor in op.variables + op.outputs for length in tensor.shape[:-3]):
        yield Fault("rank", "has more than three dimensions above 1")
    if op.kind == "RESIZE_NEAREST_NEIGHBOR" and op.version > 2 and target.compiler < 16:
        yield Fault("resize-version", f"version {op.version} is mapped only by compiler 16")
    if op.kind in NEED_RUNTIME_14 and target.runtime < 14:
        yield Fault("runtime-op", f"needs Edge TPU runtime 14, and the target is {target.runtime}")
    if padded_on_top(network, op):
        yield Fault("pad-add", "adds a tensor padded on the top or the left, which makes the compiler fail")
    if limit := _broken_limit(op):
        yield Fault("op-limit", limit)
    if doubt := _doubt(op):
        yield Fault("op-limit", doubt, certain=False)
    if _too_large(op):
        yield Fault("op-size", "is larger than the compiler usually accepts", certain=False)


def _broken_limit(op: Op) -> str | None:
    if op.kind in (*CONVOLUTIONS, "FULLY_CONNECTED", "TRANSPOSE_CONV", "PRELU") and not op.inputs[1].constant:
        return "has weights that are not constant"
    if op.kind in ("PAD", "RESHAPE", "SLICE", "STRIDED_SLICE", "TRANSPOSE") and len(op.variables) > 1:
        return "takes sizes that are known only when it runs"
    return "is a grouped convolution" if is_grouped(op) else None


def _doubt(op: Op) -> str | None:
    """The finer limits in Coral's table. Real logs contradict several of its rows, so none is certain."""
    spans_both_ways = op.kind in CONVOLUTIONS and min(op.inputs[1].shape[1:3]) > 1
    if spans_both_ways and op.options.dilationHFactor != op.options.dilationWFactor:
        return "has unequal dilation in x and y"
    if op.kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "CONCATENATION") and op.fused_activation:
        return "has a fused activation"
    if op.kind == "PRELU" and op.inputs[1].size not in (1, *op.inputs[1].shape[-1:]):
        return "has a slope that varies along more than the channels"
    constants = [tensor for tensor in op.inputs if tensor.constant] if op.kind == "CONCATENATION" else []
    if constants and (len(op.inputs) != 2 or constants[0].real(constants[0].values()).any()):
        return "joins a constant other than one block of zeros"
    if op.kind == "STRIDED_SLICE":
        if (op.inputs[3].values() < 0).any():
            return "steps backwards"
        if op.options.ellipsisMask or op.options.newAxisMask:
            return "uses an ellipsis or a new axis"
    if op.kind == "MEAN" and op.inputs[1].constant:
        shape = op.inputs[0].shape
        if {-1, len(shape) - 1}.intersection(op.inputs[1].values().flat) and shape[-1] % 4:
            return "averages a number of channels that is not a multiple of 4"
    if op.kind == "FULLY_CONNECTED" and op.output.size > max(op.output.shape, default=1):
        return "has an output of more than one dimension"
    if op.kind == "SOFTMAX" and max(op.output.shape[-1:], default=0) > 16_000:
        return "spans more than 16,000 values"
    return None


def _too_large(op: Op) -> bool:
    size, rank = op.output.size, len(op.output.shape)
    match op.kind:
        case "TRANSPOSE":
            return size > _MOST_TRANSPOSED
        case "RESHAPE":
            return size > (_MOST_REGROUPED if rank == len(op.inputs[0].shape) == 4 else _MOST_RESHAPED)
        case "CONCATENATION" if rank < 4:
            return size > _MOST_JOINED_FLAT
        case "RESIZE_NEAREST_NEIGHBOR":
            return size > _MOST_UPSAMPLED
        case "RESIZE_BILINEAR":
            return size > min(_MOST_UPSAMPLED, op.inputs[0].size * _MOST_BILINEAR_FACTOR**2)
    return size > CHIP_BYTES
