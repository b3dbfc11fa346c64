"""Trace the ops that will not map to the few things that are wrong, and say what mends each."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from tiledet.toolkit.compiler.rules import Fault
from tiledet.toolkit.graph.subgraph import CONVERSIONS, CONVOLUTIONS, FLOAT, Op, Subgraph
from tiledet.toolkit.graph.versions import CHIP_BYTES
from tiledet.toolkit.repairs import edits, lowering, reversal
from tiledet.toolkit.repairs.activations import Activation, find_activations, replacement
from tiledet.toolkit.repairs.heads import Head, input_size_wh
from tiledet.wording import format_bytes, format_count, format_tally

Severity = Literal["error", "warning", "note"]

SMALLER_INPUT = "Export with a smaller input (320 x 320 or less); with tiling, small objects are still found."
_EXPORT_INT8 = (
    "Export with full integer quantisation, which needs sample pictures. With Ultralytics: `yolo export "
    "format=saved_model int8=True imgsz=320`, and take the file named `*_full_integer_quant.tflite`."
)
_LEAST_CACHE_BYTES = 6 * 2**20  # the rest of the chip's memory holds activations
_STREAMING_MS_PER_MIB = {"USB 3": 2, "USB 2": 35}  # from published timings
_LARGEST_SAFE_INPUT = 512 * 512  # larger detectors are reported to be cut early, or to abort on USB
_POST_PROCESSING = frozenset(
    "ARG_MAX ARG_MIN EXP GATHER GATHER_ND NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 TOPK_V2 WHERE".split()  # noqa: SIM905
)
_REMEDIES = {
    "op-version": "Export with TensorFlow 2.6 or older, or without this op.",
    "unsupported-op": "Retrain or export without it; if it only post-processes, end the model before it.",
    "float": "Export with `supported_ops = [TFLITE_BUILTINS_INT8]`, which names what cannot be quantised.",
    "wide-integers": "Export with 8-bit activations, and do index arithmetic on the host.",
    "rank": "Export with a batch of 1, and without 5-D tensors such as a channel shuffle's.",
    "resize-version": "Use compiler 16.",
    "runtime-op": "Upgrade libedgetpu to runtime 14, and compile with compiler 16 and no `-m`.",
    "op-limit": "Change that layer and export again.",
    "op-size": SMALLER_INPUT,
}


@dataclass(frozen=True)
class Cause:
    id: str
    problem: str
    remedy: str
    repairable: bool = False  # by `prepare`
    severity: Severity = "error"
    ops: list[Op] = field(default_factory=list)  # those that it keeps off the TPU directly


def find_causes(network: Subgraph, faults: Mapping[Op, Fault], head: Head | None) -> list[Cause]:
    """Every op with a fault is in exactly one cause."""
    unexplained = dict(faults)
    causes = []
    for cause in _patterns(network, faults, head):
        if ops := [op for op in cause.ops if unexplained.pop(op, None)]:
            causes.append(replace(cause, ops=ops))
        elif cause.id == "decoded-head":
            causes.append(replace(cause, ops=[], severity="warning"))
    causes += [_plain(ops, faults) for ops in _group_faults(network, unexplained)]
    position = {op: index for index, op in enumerate(network.ops)}
    causes.sort(key=lambda cause: min((position[op] for op in cause.ops), default=len(position)))
    return [*causes, *_size_warnings(network), *_version_notes(network, faults)]


def _patterns(network: Subgraph, faults: Mapping[Op, Fault], head: Head | None) -> Iterator[Cause]:
    """The arrangements of ops that are known by name, each with all its ops."""
    convolutions = [op for op in network.ops if op.kind in CONVOLUTIONS]
    if 2 * sum(op.output.dtype in FLOAT for op in convolutions) > len(convolutions):
        has_8_bit_weights = any(network.before_conversions(op.inputs[1]).quantised for op in convolutions)
        detail = "only its weights are quantised" if has_8_bit_weights else "it is not quantised"
        problem = f"The network computes in float ({detail}), and the Edge TPU only on 8-bit values."
        yield Cause("not-quantised", problem, _EXPORT_INT8, ops=network.ops)
        return
    if head:
        yield _head(head, faults)
    by_name = defaultdict(list)
    for activation in find_activations(network):
        by_name[activation.name, replacement(activation) is not None].append(activation)
    for (_, repairable), activations in by_name.items():
        yield _activations(activations, repairable)
    yield from _wrappers(network)
    for op in faults:
        if reversal.reverses_channels(op):
            foldable = reversal.can_fold(network, op)
            yield Cause(
                "channel-reversal",
                f"{op.kind} reverses the channels (as from RGB to BGR), which the Edge TPU cannot do.",
                "Fold it into the neighbouring convolution."
                if foldable
                else "Swap the channels on the host.",
                foldable,
                ops=[op],
            )
    for op in network.ops:
        if ops := edits.needless_transposes(network, op):
            problem = "Large TRANSPOSE ops turn the output channels-first and back."
            yield Cause("output-transposes", problem, "Flatten the output directly.", True, ops=ops)


def _head(head: Head, faults: Mapping[Op, Fault]) -> Cause:
    problem = (
        f"The {head.family} head has {format_count(len(head.decoding), 'op')} after its last convolutions."
    )
    if first := next((op for op in head.decoding if op in faults), None):
        problem += f" Its {first.description} {faults[first].reason}."
    if head.box_step_px:
        problem += f" Its boxes are decoded in 8 bits, so they move in steps of {head.box_step_px:.2f} px."
    remedy = "Cut the head at its last convolutions, and let the host decode the boxes."
    return Cause("decoded-head", problem, remedy, True, ops=head.decoding)


def _activations(activations: list[Activation], repairable: bool) -> Cause:
    name = activations[0].name
    times = format_count(len(activations), "time")
    problem = f"The {name} activation, used {times}, does not exist on the Edge TPU."
    problem += {
        "LEAKY_RELU": " TensorFlow's converter also makes it out of `maximum(x, a * x)`.",
        "HARD_SWISH": " TensorFlow's converter also makes it out of `x * relu6(x + 3) / 6`.",
        "mish": " It appears as EXP, LOG and TANH.",
    }[name]
    remedy = {
        "LEAKY_RELU": "Rewrite it as PRELU, which is the same function.",
        "HARD_SWISH": "Rewrite it as a 1x1 depthwise convolution and a MUL, which is the same function.",
        "mish": "Replace it with a shifted SiLU; if the results then disagree, retrain with SiLU or ReLU6.",
    }[name]
    if not repairable:
        remedy = "No close replacement fits these tensors: retrain with SiLU or ReLU6."
    ops = [op for activation in activations for op in activation.ops]
    return Cause(name.lower().replace("_", "-"), problem, remedy, repairable, ops=ops)


def _wrappers(network: Subgraph) -> Iterator[Cause]:
    ops = [op for tensor in network.inputs for op in edits.input_wrapper(network, tensor)]
    ops += [op for tensor in network.outputs for op in edits.output_wrapper(network, tensor)]
    if conversions := [op for op in ops if op.kind in CONVERSIONS]:
        kinds = format_tally(op.kind for op in conversions)
        problem = f"The 8-bit network is wrapped in float inputs or outputs, whose {kinds} stay on the CPU."
        yield Cause("float-wrapper", problem, "Strip the wrappers.", True, ops=conversions)
    problem = "The input comes channels-first, and its TRANSPOSE will probably not map."
    turns = [op for op in ops if op.kind == "TRANSPOSE"]
    yield Cause("channels-first", problem, "Take the picture channels-last.", True, ops=turns)


def _group_faults(network: Subgraph, faults: Mapping[Op, Fault]) -> list[list[Op]]:
    """Ops with the same fault. One that is only on the wrong type because of a neighbour goes with that."""

    def key(op: Op) -> tuple[object, ...]:
        fault = faults[op]
        if op.kind in _POST_PROCESSING or op.kind == "CUSTOM":
            return (op.custom_name or "post-processing",)
        if fault.cause in ("float", "wide-integers", "rank"):
            return (fault.cause,)
        return fault.cause, fault.reason, op.kind, lowering.can_lower(op)

    keys = {op: key(op) for op in faults}
    followers = {op for op in faults if faults[op].cause in ("float", "wide-integers")}
    makers = {tensor: op for op in faults for tensor in op.outputs}
    links = [(makers[t], op) for op in faults for t in op.inputs if t in makers and not t.quantised]
    for leader, follower in links + [link[::-1] for link in reversed(links)]:
        if leader not in followers and (follower in followers or keys[leader] == ("post-processing",)):
            keys[follower] = keys[leader]
            followers.discard(follower)
    groups = defaultdict(list)
    for op, group in keys.items():
        groups[group].append(op)
    return list(groups.values())


def _plain(ops: list[Op], faults: Mapping[Op, Fault]) -> Cause:
    root = next((op for op in ops if faults[op].cause not in ("float", "wide-integers")), ops[0])
    root = next((op for op in ops if op.kind in _POST_PROCESSING), root)
    fault = faults[root]
    problem = f"{root.description} {fault.reason}."
    if len(ops) > 1:
        problem += f" In all: {format_tally(op.label for op in ops)}."
    if fault.cause == "op-version":
        problem += " The compiler then refuses the whole file."
    if fault.cause == "pad-add":
        remedy = (
            "Put a convolution that changes nothing between them. When you retrain, pad the bottom and the "
            "right instead; that cannot be done to trained weights, as it shifts the features."
        )
        return Cause(fault.cause, problem, remedy, True, ops=ops)
    if fault.cause in ("op-version", "resize-version") and lowering.can_lower(root):
        remedy = "Lower the version, which here gives the same result."
        return Cause(fault.cause, problem, remedy, True, ops=ops)
    if root.custom_name == "TFLite_Detection_PostProcess":
        remedy = "Nothing: every SSD ends in this op, which is quick on the CPU. `--max-cpu 1` lets it pass."
        return Cause("post-processing", problem, remedy, ops=ops)
    if root.kind in _POST_PROCESSING or "NonMaxSuppression" in root.custom_name:
        remedy = "Export without post-processing (`nms=False`, no decoding), and do it on the host."
        return Cause("post-processing", problem, remedy, ops=ops)
    return Cause(fault.cause, problem, _REMEDIES[fault.cause], ops=ops)


def streaming_cost(streamed_bytes: float) -> str:
    mib = streamed_bytes / 2**20
    return " and ".join(f"{mib * ms:.1f} ms on {link}" for link, ms in _STREAMING_MS_PER_MIB.items())


def weight_bytes(network: Subgraph) -> int:
    """As compiled. The chip takes filters 16 at a time, so a layer with few of them grows."""
    total = 0
    for op in network.ops:
        if op.kind in ("CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"):
            filters, *rest = op.inputs[1].shape
            total += math.ceil(filters / 16) * 16 * (math.prod(rest) + 4)
        elif op.kind == "DEPTHWISE_CONV_2D":
            total += op.inputs[1].size + 4 * op.inputs[1].shape[3]
    return total


def _size_warnings(network: Subgraph) -> Iterator[Cause]:
    weights = weight_bytes(network)
    if (excess := weights - _LEAST_CACHE_BYTES) > 0:
        problem = (
            f"The weights are about {format_bytes(weights)}, and the chip keeps 6 to 8 MiB. "
            f"Up to {format_bytes(excess)} would be streamed on every inference, "
            f"which adds about {streaming_cost(excess)}."
        )
        remedy = (
            f"Use a smaller network, such as a nano model, or leave the weights more room. {SMALLER_INPUT}"
        )
        yield Cause("large-weights", problem, remedy, severity="warning")
    size_wh = input_size_wh(network) or (0, 0)
    largest = max(
        (op.output for op in network.ops), key=lambda tensor: tensor.size, default=network.inputs[0]
    )
    if math.prod(size_wh) > _LARGEST_SAFE_INPUT or largest.size > CHIP_BYTES / 2:
        problem = (
            f"The input is {network.inputs[0].dimensions} and the largest activation {largest.dimensions} "
            f"({format_bytes(largest.size)} of the chip's 8 MiB). Above 512 x 512, detectors are reported "
            "to fail to compile, to be cut early, or to abort on USB."
        )
        yield Cause("large-activations", problem, SMALLER_INPUT, severity="warning")
    if any(-1 in tensor.signature[1:] for tensor in network.inputs):
        problem = "The input's size is not fixed, and the compiler takes only static shapes."
        yield Cause("dynamic-shape", problem, "Export with a fixed size (`dynamic=False`).")


def _version_notes(network: Subgraph, faults: Mapping[Op, Fault]) -> Iterator[Cause]:
    resizes = [op for op in network.ops if op.kind == "RESIZE_NEAREST_NEIGHBOR" and op.version == 3]
    if ops := [op for op in resizes if op not in faults]:
        problem = (
            "RESIZE_NEAREST_NEIGHBOR version 3 (`half_pixel_centers`) maps with compiler 16, not 14 or 15."
        )
        repairable = all(map(lowering.can_lower, ops))
        remedy = "Lower the version, which here gives the same result." if repairable else "Use compiler 16."
        yield Cause("resize-version", problem, remedy, repairable, "note")
