"""Each repair on a small model: the old and new files are run, and the checker must then be content."""

from collections import Counter

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.toolkit.builder import ANCHORS, Builder, ints, noise, options, run, yolov5, yolov8
from tiledet.model.loading import load_model
from tiledet.toolkit.compiler.check import check
from tiledet.toolkit.graph.reader import unpack
from tiledet.toolkit.graph.subgraph import Tensor
from tiledet.toolkit.graph.versions import Target
from tiledet.toolkit.graph.writer import pack
from tiledet.toolkit.repairs.activations import affine
from tiledet.toolkit.repairs.agreement import compare
from tiledet.toolkit.repairs.edits import repair
from tiledet.toolkit.repairs.heads import find_head
from tiledet.toolkit.repairs.prepare import prepare

BOTH_TYPES = pytest.mark.parametrize("dtype", ["int8", "uint8"])


def repaired(b, output, steps=0, leaky_form="prelu", compiler=14):
    """The ops after the repairs, whose results must be within `steps` of the old ones."""
    old = pack(b.network(output))
    network = unpack(old)
    assert check(network, Target(compiler)).causes[0].repairable
    assert repair(network, leaky_form)
    new, picture = pack(network), noise(b.input)
    (before,), (after,) = run(old, picture), run(new, picture)
    assert before.std() > 5 * output.scale
    assert np.abs(after - before).max() <= (steps + 0.01) * output.scale
    assert check(unpack(new), Target(compiler)).causes == []
    assert repair(unpack(new), leaky_form) == []
    return Counter(op.kind for op in network.ops)


def untouched(b, output):
    return repair(unpack(pack(b.network(output)))) == []


def leaky(slope):
    return options("LeakyRelu", alpha=slope)


@BOTH_TYPES
@pytest.mark.parametrize("slope", [0.1, 0, -0.2, 1.5])
def test_leaky_relu_becomes_one_prelu(dtype, slope):
    b = Builder(dtype=dtype)
    output = b.op("LEAKY_RELU", [b.conv(b.input)], None, (-1, 4), leaky(slope), version=1)
    assert repaired(b, output, steps=1) == {"CONV_2D": 1, "PRELU": 1}


@pytest.mark.parametrize(
    ("span", "slope", "ops"),
    [
        ((-0.4, 4), 0.1, {"MUL": 1, "MAXIMUM": 1, "QUANTIZE": 1}),
        (None, 0.1, {"MUL": 1, "MAXIMUM": 1}),  # on one scale already, so no QUANTIZE
        (None, 1.5, {"MUL": 1, "MINIMUM": 1}),
    ],
)
def test_leaky_relu_becomes_mul_and_maximum_on_request(span, slope, ops):
    b = Builder()
    output = b.op("LEAKY_RELU", [b.conv(b.input)], None, span, leaky(slope))
    assert repaired(b, output, steps=1, leaky_form="maximum") == {"CONV_2D": 1} | ops


def test_a_leaky_relu_left_in_float_loses_its_conversions():
    b = Builder()
    output = b.in_float("LEAKY_RELU", b.conv(b.input), (-0.4, 4), options=leaky(0.1))
    assert repaired(b, output, steps=1) == {"CONV_2D": 1, "PRELU": 1}


@BOTH_TYPES
def test_hard_swish_is_rebuilt_to_within_rounding(dtype):
    b = Builder(dtype=dtype)
    output = b.op("HARD_SWISH", [b.conv(b.input, gain=3, span=(-8, 8))], span=(-0.4, 8))
    assert repaired(b, output, steps=1) == {"CONV_2D": 1, "DEPTHWISE_CONV_2D": 1, "MUL": 1}


def test_mish_is_replaced_and_its_error_is_reported():
    b = Builder()
    output = b.mish(b.conv(b.input, gain=2))
    assert repaired(b, output, steps=3) == {"CONV_2D": 1, "DEPTHWISE_CONV_2D": 1, "LOGISTIC": 1, "MUL": 1}
    (line,) = repair(unpack(pack(b.network(output))))
    assert 0.02 < float(line.split()[-1].rstrip(".")) < 0.06


def test_an_activation_with_no_replacement_gets_advice_to_retrain():
    b = Builder()
    output = b.op("HARD_SWISH", [b.reshape(b.conv(b.input), 1, 2048)])
    (cause,) = check(b.network(output), Target()).causes
    assert untouched(b, output) and not cause.repairable and "retrain with" in cause.remedy


def test_another_function_of_exp_is_not_taken_for_mish():
    b = Builder()
    x = b.conv(b.input)
    assert untouched(b, b.arithmetic("MUL", x, b.in_float("EXP", x, (0, 50)), (-1, 50)))


def reverse(b, x):
    return b.op("REVERSE_V2", [x, ints([-1])], version=3 if x.dtype == "int8" else 1)


def into_next_convolution(b):
    centred = b.arithmetic("SUB", reverse(b, b.input), [0.1, 0.5, 0.9], (-1, 1))
    return b.conv(b.pad(centred, (1, 1), (1, 1)), size=3)


def into_two_convolutions(b):
    x = reverse(b, b.conv(b.input))
    return b.arithmetic("ADD", b.conv(x), b.conv(x, size=3), (-8, 8))


def into_previous_convolution(b):
    return reverse(b, b.sigmoid(b.conv(b.input)))


def as_a_slice(b):
    whole = options("StridedSlice", beginMask=15, endMask=15)
    bounds = [ints([0] * 4), ints([0] * 4), ints([1, 1, 1, -1])]
    return b.conv(b.op("STRIDED_SLICE", [b.input, *bounds], options=whole))


@BOTH_TYPES
@pytest.mark.parametrize(
    "model", [into_next_convolution, into_two_convolutions, into_previous_convolution, as_a_slice]
)
def test_a_channel_reversal_is_folded_away_exactly(model, dtype):
    b = Builder(dtype=dtype)
    assert repaired(b, model(b)).keys().isdisjoint({"REVERSE_V2", "STRIDED_SLICE"})


def test_a_reversal_stays_if_it_is_spatial_or_others_need_both_orders():
    b = Builder()
    assert untouched(b, b.conv(b.op("REVERSE_V2", [b.input, ints([2])], version=3)))
    b = Builder()
    x = b.conv(b.input)
    assert untouched(b, b.arithmetic("SUB", x, reverse(b, x), (-8, 8)))


@BOTH_TYPES
def test_a_top_pad_is_parted_from_its_add_and_stays_on_top(dtype):
    b = Builder(dtype=dtype)
    padded = b.pad(b.conv(b.input), rows=(1, 0))
    output = b.arithmetic("ADD", padded, b.conv(padded), (-8, 8))
    assert repaired(b, output) == {"CONV_2D": 2, "PAD": 1, "DEPTHWISE_CONV_2D": 1, "ADD": 1}


def resized(b, side, **flags):
    resize = options("ResizeNearestNeighbor", **flags)
    x = b.conv(b.input)
    return b.op("RESIZE_NEAREST_NEIGHBOR", [x, ints([side, side])], (1, side, side, 8), None, resize, 3)


@pytest.mark.parametrize(
    ("side", "flag"), [(32, "halfPixelCenters"), (48, "halfPixelCenters"), (32, "alignCorners")]
)
def test_a_resize_is_lowered_where_it_picks_the_same_pixels(side, flag):
    b = Builder()
    assert repaired(b, resized(b, side, **{flag: True}))["RESIZE_NEAREST_NEIGHBOR"] == 1


@pytest.mark.parametrize(
    ("side", "flag"), [(24, "halfPixelCenters"), (8, "halfPixelCenters"), (64, "alignCorners")]
)
def test_a_resize_is_left_alone_where_it_would_pick_others(side, flag):
    b = Builder()
    assert untouched(b, resized(b, side, **{flag: True}))


@pytest.mark.parametrize(("groups", "filters", "depthwise"), [(8, 8, 1), (8, 16, 1), (2, 6, 0)])
def test_a_grouped_convolution_is_rewritten_and_frees_the_others_version(groups, filters, depthwise):
    b = Builder()
    output = b.conv(b.conv(b.input, version=6), filters, size=3, groups=groups, gain=0.5, version=6)
    assert repaired(b, output)["DEPTHWISE_CONV_2D"] == depthwise


def test_a_transposed_convolution_gives_up_its_fused_activation():
    b = Builder()
    x = b.conv(b.input)
    weights = Tensor.of("weights", b.random.integers(-127, 128, (4, 2, 2, 8)).astype(np.int8), [0.005])
    fused = options(
        "TransposeConv", strideH=2, strideW=2, fusedActivationFunction=schema.ActivationFunctionType.RELU
    )
    output = b.op("TRANSPOSE_CONV", [ints([1, 32, 32, 4]), weights, x], (1, 32, 32, 4), (-4, 4), fused, 4)
    assert repaired(b, output) == {"CONV_2D": 1, "TRANSPOSE_CONV": 1, "RELU": 1}


def test_the_identity_convolution_changes_none_of_the_256_values():
    b = Builder((1, 16, 16, 1), span=(-3, 7))
    b.ops.append(affine(b.input, output := b.input.derive("copy"), 1.0, 0.0))
    values = np.arange(-128, 128, dtype=np.int8).reshape(b.input.shape)
    np.testing.assert_allclose(run(pack(b.network(output)), values)[0], b.input.real(values))


@pytest.mark.parametrize("channels_first", [False, True])
def test_float_wrappers_are_stripped_and_their_names_kept(channels_first, tmp_path):
    b = Builder((1, 3, 16, 16) if channels_first else (1, 16, 16, 3), span="float")
    x = b.op("QUANTIZE", [b.input], span=(0, 1))
    output = b.op("DEQUANTIZE", [b.conv(b.transpose(x, 0, 2, 3, 1) if channels_first else x)], span="float")
    prepared = prepare(b.save(tmp_path, output), compare=compare)
    new = unpack(prepared.content)
    assert [op.kind for op in new.ops] == ["CONV_2D"] and prepared.agreement.error == 0
    assert (new.inputs[0].name, new.outputs[0].name) == (b.input.name, output.name)


def test_uint8_wrappers_map_and_so_stay():
    b = Builder(dtype="uint8")
    b.dtype = "int8"
    x = b.conv(b.op("QUANTIZE", [b.input], span=(0, 1)))
    b.dtype = "uint8"
    output = b.op("QUANTIZE", [x], span=(-4, 4))
    assert untouched(b, output) and check(b.network(output), Target()).causes == []


HEADS = [
    *((yolov8, classes, {"join_first": first}) for classes in (1, 4, 64) for first in (True, False)),
    (yolov8, 3, {"size_wh": (64, 128)}),
    (yolov5, 1, {}),
    (yolov5, 7, {"size_wh": (64, 128)}),
    (yolov5, 2, {"darknet": True}),
]


@pytest.mark.parametrize(("family", "classes", "how"), HEADS)
def test_heads_of_any_size_and_class_count_are_cut_and_find_the_same(family, classes, how, tmp_path):
    b, output = family(classes, **how)
    names = [f"kind {number}" for number in range(classes)]
    prepared = prepare(b.save(tmp_path, output), labels=names, compare=compare)
    assert {op.kind for op in prepared.network.ops} == {"SUB", "CONV_2D"}
    found = prepared.agreement
    assert found.good and found.objects >= 5 and np.mean(found.overlaps) > 0.8
    (tmp_path / "new.tflite").write_bytes(prepared.content)
    model = load_model(tmp_path / "new.tflite")
    assert list(model.names) == names
    if family is yolov5:
        np.testing.assert_allclose(model.head.anchors.reshape(-1, 2), ANCHORS, atol=0.3)


def test_a_head_is_cut_through_the_post_processing_after_it():
    b, output = yolov8(3)
    best = b.op("ARG_MAX", [b.slice(output, 1, 4, 7), ints(1)], (1, output.shape[2]), "int64")
    network = b.network(b.op("GATHER", [output, best], (1, 7, 10)))
    repair(network)
    assert [tensor.name for tensor in network.outputs] == ["boxes_8", "scores_8", "boxes_16", "scores_16"]


@pytest.mark.parametrize("side", [64, 640])
def test_a_head_whose_cells_are_half_a_stride_off_is_not_cut(side):
    for box_shift, recognised in ((0, True), (-0.5, False)):
        b, output = yolov8(3, (side, side), box_shift=box_shift)
        assert bool(find_head(b.network(output))) == recognised


def test_a_head_with_further_outputs_such_as_masks_is_not_cut():
    b, output = yolov8(3)
    assert find_head(b.network(output, b.conv(b.ops[1].output, 32))) is None


def test_darknet_grids_stay_darknet_when_mish_brings_in_sigmoids(tmp_path):
    b = Builder((1, 64, 64, 3))
    grid = b.conv(b.mish(b.conv(b.input, size=8, stride=8)), 18, span=(-12, 4), gain=0.5, shift=-3)
    prepared = prepare(b.save(tmp_path, grid), anchors="8,8 16,16 24,32", compare=compare)
    (tmp_path / "new.tflite").write_bytes(prepared.content)
    assert prepared.agreement.good and load_model(tmp_path / "new.tflite").head.kind == "darknet"
