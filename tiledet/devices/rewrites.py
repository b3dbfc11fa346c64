"""Changes to a `.tflite` network, so that OpenVINO runs it right and fast. `ops` is OpenVINO's opset."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

REVISION = 2  # to be raised with each change here, since compiled networks are kept in the cache

# Without VNNI, an x86 CPU multiplies two neighbouring channels' bytes by their weights and adds the products
# in 16 bits. 255 x 128 is the most that fits; more is clipped without a word.
_MOST_PAIR_WEIGHT = 128


def streamline(network: Any, ops: Any) -> None:
    """Turn TFLite's chains of layers into single ones that OpenVINO fuses. It saves YOLOv8 a fifth."""
    for node in network.get_ordered_ops():
        if shorter := _fuse_swish(node, ops) or _fold_padding(node, ops) or _slice_in_place(node, ops):
            node.output(0).replace(shorter.output(0))


def _trace(node: Any, *kinds: str) -> list[Any]:
    """It and those that feed it by their first inputs, if they are of these kinds. Otherwise none."""
    if node.get_type_name() != kinds[0]:
        return []
    if len(kinds) == 1:
        return [node]
    earlier = _trace(node.input_value(0).get_node(), *kinds[1:])
    return earlier and [node, *earlier]


def _read_constants(node: Any) -> list[NDArray[Any]]:
    """Its inputs after the first, or none unless all are constants."""
    sources = [value.get_node() for value in node.input_values()[1:]]
    return [each.data for each in sources] if all(_trace(each, "Constant") for each in sources) else []


def _fuse_swish(node: Any, ops: Any) -> Any:
    """x times its sigmoid, without rounding either to 8 bits on the way."""
    factors = [value.get_node() for value in node.input_values()] if _trace(node, "Multiply") else []
    for x, gate in zip(factors, factors[::-1], strict=True):
        if _trace(gate, "FakeQuantize", "Sigmoid", "FakeQuantize")[2:] == [x]:
            return ops.swish(x.input_value(0))
    return None


def _fold_padding(node: Any, ops: Any) -> Any:
    """A convolution that pads by itself."""
    if not (chain := _trace(node, "Convolution", "FakeQuantize", "Pad", "FakeQuantize")):
        return None
    own, pad = node.get_attributes(), chain[2]
    if len(sizes := _read_constants(pad)) < 2 or pad.get_attributes()["pad_mode"] != "constant":
        return None
    begin, end, *filling = sizes
    if any(map(np.any, (begin[:2], end[:2], *filling, own["pads_begin"], own["pads_end"]))):
        return None
    margins = begin[2:].tolist(), end[2:].tolist()
    return ops.convolution(chain[3], node.input_value(1), own["strides"], *margins, own["dilations"])


def _slice_in_place(node: Any, ops: Any) -> Any:
    """A slice without the moves to TFLite's order of axes and back."""
    if not (chain := _trace(node, "Transpose", "StridedSlice", "Transpose")):
        return None
    back, bounds, forth = map(_read_constants, chain)
    masks = chain[1].get_attributes()
    if not (back and bounds and forth) or not np.array_equal(back[0], np.argsort(forth[0])):
        return None
    if any(any(masks[f"{kind}_mask"]) for kind in ("new_axis", "shrink_axis", "ellipsis")):
        return None
    order = back[0]
    if any(len(each) != len(order) for each in bounds):
        return None
    ends = (masks[name] + [0] * len(order) for name in ("begin_mask", "end_mask"))  # last zeros are left out
    return ops.strided_slice(chain[2].input_value(0), *(np.take(c, order).tolist() for c in (*bounds, *ends)))


def prevent_saturation(convolution: Any, ops: Any) -> None:
    """Shrink each filter's int8 weights until no pair can overflow, and grow its scale to match.

    That is by a sixth on average. Halving them all, the usual cure, moves scores ten times as far.
    """
    scaling = convolution.input_value(1).get_node()
    if scaling.get_type_name() != "Multiply":
        return  # float weights
    converting, scales = (value.get_node() for value in scaling.input_values())
    stored = converting.input_value(0).get_node()
    if stored.get_type_name() != "Constant" or stored.data.dtype != np.int8:
        return
    weights = stored.data.astype(np.float32)  # filters, channels, height, width
    if np.abs(weights).max() <= _MOST_PAIR_WEIGHT / 2:
        return
    if weights.shape[1] % 2:
        # The first layer, whose three channels pair up in other ways. It is small, so it can run in floats.
        convolution.input(1).replace_source_output(ops.constant(weights * scales.data).output(0))
        return
    peaks = np.abs(weights[:, 0::2] + weights[:, 1::2]).max((1, 2, 3), keepdims=True)
    # Rounding may add up to 1 to each of a pair.
    factors = np.where(peaks > _MOST_PAIR_WEIGHT, (_MOST_PAIR_WEIGHT - 1) / np.maximum(peaks, 1), 1)
    shrunk = _round_keeping_sums(weights * factors).astype(np.int8)
    converting.input(0).replace_source_output(ops.constant(shrunk).output(0))
    scaling.input(1).replace_source_output(ops.constant((scales.data / factors).astype(np.float32)).output(0))


def _round_keeping_sums(weights: NDArray[Any]) -> NDArray[Any]:
    """Neighbouring pixels are alike, so an error in a kernel's sum shows far more than one in its shape."""
    _, channels, height, width = weights.shape
    kernels = weights.reshape(-1, height * width if height * width > 1 else channels)
    rounded = np.rint(kernels)
    errors = kernels - rounded
    missing = np.rint(errors.sum(1, keepdims=True))
    ranks = np.argsort(np.argsort(-errors * np.sign(missing)))  # 0 for the nearest to rounding the other way
    return (rounded + np.sign(missing) * (ranks < np.abs(missing))).reshape(weights.shape)
