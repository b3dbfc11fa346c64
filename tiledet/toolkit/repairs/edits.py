"""The repairs. Each edits a network in place and yields a line for what it did."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tiledet.model.metadata import OWN_FILE, VERSION
from tiledet.toolkit.graph.subgraph import CONVERSIONS, FLOAT, Op, Subgraph, Tensor, make_table
from tiledet.toolkit.repairs import lowering, reversal
from tiledet.toolkit.repairs.activations import LeakyForm, Replacement, affine, find_activations, replacement
from tiledet.toolkit.repairs.heads import find_head
from tiledet.wording import format_count, format_list

_TO_CHANNELS_FIRST, _TO_CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


def repair(network: Subgraph, leaky_form: LeakyForm = "prelu") -> list[str]:
    """Make every repair that applies. The inputs and outputs afterwards are tensors that it had before."""
    return [
        *_cut_head(network),
        *_flatten_directly(network),
        *_replace_activations(network, leaky_form),
        *_fold_reversals(network),
        *_strip_input_wrappers(network),
        *_strip_output_wrappers(network),
        *_separate_pads(network),
        *_lower_versions(network),
    ]


def record(network: Subgraph, settings: Mapping[str, Any]) -> bool:
    """Store what the host decoder needs to know in the file. Returns whether any of it is new."""
    stored = _read_record(network)
    if all(stored.get(key) == value for key, value in settings.items()):
        return False
    network.attachments[OWN_FILE] = json.dumps({"version": VERSION} | stored | dict(settings)).encode()
    return True


def _read_record(network: Subgraph) -> dict[str, Any]:
    return dict(json.loads(network.attachments.get(OWN_FILE, "{}")))


def has_sigmoid(network: Subgraph) -> bool:
    return any(op.kind == "LOGISTIC" for op in network.ops)


def record_box_formula(network: Subgraph, original: Subgraph) -> None:
    """The host tells YOLOv5's grids from Darknet's by the sigmoids, which repairs add and compiling hides."""
    channels = {tensor.shape[3] if len(tensor.shape) == 4 else 0 for tensor in network.outputs}
    if len(channels) == 1 and 0 not in channels and "grid" not in _read_record(network):
        record(network, {"grid": "yolov5" if has_sigmoid(original) else "darknet"})


def _cut_head(network: Subgraph) -> Iterator[str]:
    if not (head := find_head(network)):
        return
    for name, tensor in head.outputs.items():
        tensor.name = name
    network.outputs = list(head.outputs.values())
    network.prune()
    record(network, {"strides": head.strides} | head.settings)
    yield (
        f"Cut the {head.family} head at its last convolutions (strides {format_list(head.strides)}), "
        f"which removes {format_count(len(head.decoding), 'op')}. The host now decodes the boxes"
        + (", with the anchors recorded in the file." if "anchors" in head.settings else ".")
    )


def _permutation(op: Op | None) -> list[int]:
    return op.inputs[1].values().tolist() if op and op.kind == "TRANSPOSE" and op.inputs[1].constant else []


def needless_transposes(network: Subgraph, last: Op) -> list[Op]:
    """YOLOX's ending: grids turned channels-first, flattened, joined, and turned back by `last`."""
    joined = network.producer(last.inputs[0]) if _permutation(last) == [0, 2, 1] else None
    if not (joined and joined.kind == "CONCATENATION" and joined.options.axis in (2, -1)):
        return []
    turns = []
    for flat in joined.inputs:
        reshape = network.producer(flat)
        turn = network.producer(reshape.inputs[0]) if reshape and reshape.kind == "RESHAPE" else None
        if not turn or _permutation(turn) != _TO_CHANNELS_FIRST or turn.output.shape[:2] != flat.shape[:2]:
            return []
        turns.append(turn)
    return [*turns, joined, last]


def _flatten_directly(network: Subgraph) -> Iterator[str]:
    for op in list(network.ops):
        if not (ops := needless_transposes(network, op)):
            continue
        *turns, joined, last = ops
        reshapes = []
        for grid in (turn.inputs[0] for turn in turns):
            shape = (grid.shape[0], grid.shape[1] * grid.shape[2], grid.shape[3])
            rows = grid.derive("rows", shape=shape, signature=())
            reshapes.append(
                Op("RESHAPE", [grid, Tensor.of(f"{rows.name}/shape", np.array(shape, np.int32))], [rows])
            )
        options = make_table(type(joined.options), axis=1)
        rejoined = replace(
            joined, inputs=[op.output for op in reshapes], outputs=last.outputs, options=options
        )
        network.substitute(last, [*reshapes, rejoined])
        network.prune()
        yield f"Removed {len(turns) + 1} TRANSPOSE ops that undid each other round the output's RESHAPE."


def _replace_activations(network: Subgraph, leaky_form: LeakyForm) -> Iterator[str]:
    done: dict[str, list[Replacement]] = defaultdict(list)
    for activation in list(find_activations(network)):
        if new := replacement(activation, leaky_form):
            network.substitute(activation.ops[-1], new.ops)
            done[activation.name].append(new)
    if done:
        network.prune()
    for name, made in done.items():
        kinds = format_list(list(dict.fromkeys(op.kind for new in made for op in new.ops)))
        error = max(new.error for new in made)
        measured = f" Over all 256 input values the largest error is {error:.3f}." if error else ""
        yield f"Replaced {len(made)} {name} with {kinds}.{measured}"


def _fold_reversals(network: Subgraph) -> Iterator[str]:
    for op in list(network.ops):
        if reversal.can_fold(network, op):
            reversal.fold(network, op)
            yield f"Folded a reversal of the channels ({op.kind}) into the neighbouring convolution."


def input_wrapper(network: Subgraph, tensor: Tensor) -> list[Op]:
    """The ops at an input that only quantise floats or put the channels last."""
    ops = []
    while op := network.only_consumer(tensor):
        quantises = op.kind == "QUANTIZE" and tensor.dtype in FLOAT
        turns = _permutation(op) == _TO_CHANNELS_LAST and tensor.shape[1] in (1, 3)
        if not (quantises or turns) or op.output in network.outputs:
            break
        ops.append(op)
        tensor = op.output
    return ops if tensor.quantised else []


def output_wrapper(network: Subgraph, tensor: Tensor) -> list[Op]:
    """The op at an output that only turns 8-bit values into floats."""
    op = network.producer(tensor)
    wraps = op and op.kind == "DEQUANTIZE" and op.inputs[0].quantised and not network.consumers(tensor)
    return [op] if op and wraps and op.inputs[0] not in network.outputs + network.inputs else []


def _inherit(network: Subgraph, old: Tensor, new: Tensor) -> None:
    """Programs that find an input or output by its name still do."""
    new.name = old.name
    network.aliases[new] = network.aliases.get(old, old.name)


def _strip_input_wrappers(network: Subgraph) -> Iterator[str]:
    for position, old in enumerate(network.inputs):
        if ops := input_wrapper(network, old):
            new = network.inputs[position] = ops[-1].output
            network.ops = [op for op in network.ops if op not in ops]
            _inherit(network, old, new)
            kinds = format_list([op.kind for op in ops])
            yield f"Removed the {kinds} at the input, which is now {new.dtype} {new.dimensions}."


def _strip_output_wrappers(network: Subgraph) -> Iterator[str]:
    count = 0
    for position, old in enumerate(network.outputs):
        for op in output_wrapper(network, old):
            network.outputs[position] = op.inputs[0]
            network.ops.remove(op)
            _inherit(network, old, op.inputs[0])
            count += 1
    if count:
        yield f"Removed the DEQUANTIZE at {format_count(count, 'output')}."


def padded_on_top(network: Subgraph, add: Op) -> list[Tensor]:
    """The inputs of an ADD that come straight from a PAD of the top or the left."""

    def is_padded(tensor: Tensor) -> bool:
        op = network.producer(tensor)
        if op and op.kind in CONVERSIONS:
            op = network.producer(network.before_conversions(tensor))
        if not (op and op.kind in ("PAD", "PADV2") and op.inputs[1].constant):
            return False
        return len(tensor.shape) == 4 and tensor.quantised and bool(op.inputs[1].values()[1:3, 0].any())

    return (
        [tensor for tensor in dict.fromkeys(add.variables) if is_padded(tensor)] if add.kind == "ADD" else []
    )


def _separate_pads(network: Subgraph) -> Iterator[str]:
    for add in list(network.ops):
        for padded in padded_on_top(network, add):
            same = padded.derive("copy")
            network.substitute(add, [affine(padded, same, 1.0, 0.0), add])
            add.inputs = [same if tensor is padded else tensor for tensor in add.inputs]
            yield (
                f"Put a 1x1 convolution that changes no value between a PAD and its ADD "
                f"({padded.dimensions}), as padding into a convolution maps."
            )


def _lower_versions(network: Subgraph) -> Iterator[str]:
    lowered: Counter[tuple[str, int, int]] = Counter()
    ungrouped: Counter[str] = Counter()
    for op in list(network.ops):
        if lowering.can_lower(op):
            kind, version, grouped = op.kind, op.version, lowering.is_grouped(op)
            lowering.lower(network, op)
            if grouped:
                ungrouped[op.kind] += 1
            else:
                lowered[kind, version, op.version] += 1
    for kind, count in ungrouped.items():
        yield f"Rewrote {format_count(count, 'grouped convolution')} as {kind}, which gives the same result."
    for (kind, old, new), count in lowered.items():
        yield f"Lowered {count} {kind} from version {old} to {new}, which gives the same result here."
