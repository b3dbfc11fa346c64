import hashlib
import json

import numpy as np
import pytest

from benchmarks.mapping import pairs, score
from tests.toolkit.builder import Builder, ints, options, yolov8
from tests.toolkit.conftest import invoke
from tiledet.cli import model as commands
from tiledet.cli.catalogue import draw_download
from tiledet.model import catalogue, download
from tiledet.model.download import Remote
from tiledet.toolkit.compiler import check as checking
from tiledet.toolkit.compiler.check import Verdict, check
from tiledet.toolkit.graph.reader import read_network
from tiledet.toolkit.graph.subgraph import Op, Tensor
from tiledet.toolkit.graph.versions import Target
from tiledet.toolkit.graph.writer import pack


def errors(network, **target):
    return [cause for cause in check(network, Target(**target)).causes if cause.severity == "error"]


def test_against_the_real_compiler_no_mapped_op_is_ruled_out_and_nine_in_ten_others_are_flagged(shared):
    scores = {name: score(model, truth) for name, model, truth in pairs(shared / "models")}
    assert len(scores) >= 9
    for name, found in scores.items():
        assert found.wrongly_ruled_out == 0, name
        assert found.flagged >= 0.9 * found.on_cpu, name
        assert found.on_cpu or not found.wrongly_doubted, name


@pytest.mark.parametrize(
    ("model", "causes", "words"),
    [
        (
            "detectors/yolofastest_320",
            ["leaky-relu"],
            ["54 LEAKY_RELU", "cut at op 2 ", "95.6%", "maximum(x, a * x)"],
        ),
        (
            "detectors/yolov8n_320_odd_scale",
            ["decoded-head"],
            ["TRANSPOSE of 1x40x40x144", "steps of 1.57 px"],
        ),
        ("detectors/yolo11n_320_float_io", ["not-quantised"], ["only its weights", "full_integer_quant"]),
        ("detectors/ssd_mobilenet_v1_300", ["post-processing"], ["TFLite_Detection_PostProcess"]),
        ("mapping/retina_pad_top/model", ["pad-add"], ["padded on the top", "When you retrain"]),
        ("mapping/retina_no_pad/model", [], ["All 134 ops will probably map", "not 14 or 15"]),
        ("mapping/face_detection_float_io/model", ["float-wrapper"], ["stay on the CPU"]),
        ("mapping/deeplabv3_dm05/model", ["op-size", "post-processing"], ["ARG_MAX", "5.27 MiB"]),
    ],
)
def test_real_models_get_their_root_causes_and_an_exit_status(shared, model, causes, words):
    path = shared / f"models/{model}.tflite"
    text, report = invoke(commands.check, path), json.loads(invoke(commands.check, path, "--json").output)
    assert [cause["id"] for cause in report["causes"] if cause["severity"] == "error"] == causes
    assert (text.exit_code, report["ok"]) == ((1, False) if causes else (0, True))
    assert [word for word in words if word not in text.output] == []
    assert sum(report["counts"].values()) == len(report["ops"])


def test_the_built_in_model_has_nothing_to_repair():
    for compiler in (14, 16):
        result = invoke(commands.check, "--compiler", compiler)
        assert result.exit_code == 0 and "Nothing to repair." in result.output


def test_a_branch_beside_the_cut_stays_mapped_and_cpu_ops_may_come_first():
    b = Builder(span="float")
    trunk = b.conv(b.op("QUANTIZE", [b.input], span=(0, 1)))
    report = check(b.network(b.conv(b.op("ELU", [trunk], version=1)), b.conv(trunk)), Target())
    never, likely, stranded = Verdict.NEVER, Verdict.LIKELY, Verdict.STRANDED
    assert list(report.verdicts.values()) == [never, likely, never, stranded, likely]
    assert [op.kind for op in report.cuts] == ["ELU"]
    assert report.cpu_share == pytest.approx((3 + 8 + 64) / (3 + 24 + 8 + 64 + 64))


def float_exp(b, x):
    return b.in_float("EXP", x, (0, 50))


def nms(b, x):
    boxes = b.op("DEQUANTIZE", [b.reshape(x, 512, 4)], span="float")
    chosen = b.op("NON_MAX_SUPPRESSION_V4", [boxes], (10,), "int32")
    return b.op("GATHER", [boxes, b.op("CAST", [chosen], span="int64")], (10, 4))


def shuffle(b, x):
    return b.reshape(b.transpose(b.reshape(x, 1, 16, 16, 2, 4), 0, 1, 2, 4, 3), 1, 16, 16, 8)


def dilated(b, x):
    y = b.conv(x, size=3)
    b.ops[-1].options.dilationHFactor = 2
    return y


@pytest.mark.parametrize(
    ("ending", "cause", "word"),
    [
        (lambda b, x: b.mish(x), "mish", "mish"),
        (lambda b, x: b.op("HARD_SWISH", [x]), "hard-swish", "HARD_SWISH"),
        (float_exp, "post-processing", "EXP"),
        (lambda b, x: b.op("EXP", [x], version=2), "post-processing", "refuses the whole file"),
        (nms, "post-processing", "NON_MAX_SUPPRESSION_V4"),
        (lambda b, x: b.op("ARG_MAX", [x, ints(3)], (1, 16, 16), "int64"), "post-processing", "ARG_MAX"),
        (lambda b, x: b.op("REVERSE_V2", [x, ints([3])], version=3), "channel-reversal", "REVERSE_V2"),
        (lambda b, x: b.op("REVERSE_V2", [x, ints([1])], version=3), "unsupported-op", "REVERSE_V2"),
        (lambda b, x: b.in_float("TANH", x, (-1, 1)), "float", "float32"),
        (shuffle, "rank", "three dimensions"),
        (dilated, "op-limit", "dilation"),
        (lambda b, x: b.conv(x, groups=2, version=6), "op-version", "version 6"),
        (lambda b, x: b.op("GELU", [x], version=2), "op-version", "too new"),
    ],
)
def test_each_fault_is_one_cause_however_many_ops_it_takes_with_it(ending, cause, word):
    b = Builder()
    (found,) = errors(b.network(ending(b, b.conv(b.input))))
    assert found.id == cause and word in found.problem and found.remedy


@pytest.mark.parametrize(
    ("sides", "causes"),
    [({"rows": (1, 0)}, 1), ({"columns": (1, 1)}, 1), ({"rows": (0, 1)}, 0), ({"channels": (4, 0)}, 0)],
)
def test_only_padding_on_the_top_or_left_troubles_an_add(sides, causes):
    b = Builder()
    padded = b.pad(b.conv(b.input), **sides)
    assert (
        len(errors(b.network(b.arithmetic("ADD", padded, b.conv(padded, padded.shape[3]), (-8, 8)))))
        == causes
    )


def test_verdicts_follow_the_compilers_version_and_the_runtime():
    b = Builder()
    half_pixel = options("ResizeNearestNeighbor", halfPixelCenters=True)
    x = b.op(
        "RESIZE_NEAREST_NEIGHBOR", [b.conv(b.input), ints([32, 32])], (1, 32, 32, 8), None, half_pixel, 3
    )
    network = b.network(b.transpose(x, 0, 3, 1, 2))
    assert errors(network) == []
    assert [cause.id for cause in errors(network, min_runtime=13)] == ["runtime-op"]
    assert [cause.id for cause in errors(network, compiler=15)] == ["resize-version", "runtime-op"]

    network = b.network(b.op("REVERSE_V2", [x, ints([1])], version=3))
    assert [check(network, Target(compiler)).rejected for compiler in (15, 16)] == [True, False]


def test_large_weights_get_sizes_and_a_cost_but_do_not_fail(tmp_path):
    b = Builder((1, 2, 2, 1024))
    weights = [Tensor.of("weights", np.zeros((1024, 3, 3, 1024), np.int8), [1.0])]
    output = b.op("CONV_2D", [b.input, *weights], options=options("Conv2D", strideH=1, strideW=1))
    result = invoke(commands.check, b.save(tmp_path, output))
    assert result.exit_code == 0
    assert all(word in result.output for word in ("9.00 MiB", "3.00 MiB", "6.0 ms on USB 3", "with tiling"))


def test_an_activation_larger_than_the_chip_is_doubted():
    b = Builder((1, 1280, 1280, 3))
    report = check(b.network(b.conv(b.input, 32, stride=2)), Target())
    assert [cause.id for cause in report.causes] == ["op-size", "large-activations"]
    assert "12.50 MiB" in report.causes[1].problem


def test_a_head_in_pixels_reports_its_box_step():
    b, output = yolov8(3, in_pixels=True)
    report = check(b.network(output), Target())
    assert report.box_step_px == pytest.approx(200 / 255)
    assert [(cause.id, cause.severity) for cause in report.causes] == [("decoded-head", "warning")]


def test_max_cpu_lets_a_little_stay_on_the_cpu_but_no_compiler_failure(shared):
    def status(model, percent):
        return invoke(commands.check, shared / f"models/{model}.tflite", "--max-cpu", percent).exit_code

    assert status("detectors/ssd_mobilenet_v1_300", 1) == 0
    assert status("mapping/deeplabv3_dm05/model", 1) == 1
    assert status("mapping/retina_pad_top/model", 100) == 1


def test_both_runtimes_are_compared_with_what_a_compiled_model_needs(shared, tmp_path, monkeypatch):
    network = read_network(shared / "models/compiled/yolov5n_160_edgetpu.tflite")
    source, result = (network.outputs[0].derive(name, dtype="int8") for name in ("signed", "reversed"))
    network.ops += [
        Op("QUANTIZE", network.outputs, [source]),
        Op("REVERSE_V2", [source, ints([1])], [result]),
    ]
    network.outputs = [result]
    path = tmp_path / "model_edgetpu.tflite"
    path.write_bytes(pack(network))

    assert invoke(commands.check, path, "--runtime", 14, "--interpreter", "2.5.0.post1").exit_code == 0
    old = invoke(commands.check, path, "--runtime", 13, "--interpreter", "2.1")
    assert old.exit_code == 1
    assert "needs Edge TPU runtime 14, and libedgetpu has runtime 13" in old.output
    assert "interpreter of 2.5 or later, not 2.1" in old.output
    assert "Upgrade libedgetpu" in old.output and "Upgrade the interpreter" in old.output
    monkeypatch.setattr(checking, "installed_runtime", lambda: 13)
    assert "libedgetpu has runtime 13" in invoke(commands.info, path).output


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (
            "detectors/yolov8n_224x320",
            ["320 x 224", "yolov8", "centre and size from 0 to 1", "80: person", "int8 activations"],
        ),
        ("detectors/yolov8n_320_raw_head", ["boxes in output 1", "in 16 bins", "as logits", "not compiled"]),
        ("detectors/yolox_nano_320", ["BGR from 0 to 255", "offsets from their cells", "a guess"]),
        ("refuse/classifier", ["uint8 [1, 128, 128, 3]", "not those of a detector"]),
        ("compiled/yolov5n_160_edgetpu", ["every op", "runtime 14", "1,997,184 bytes", "6,528 bytes"]),
        ("compiled/yolov8n_320_odd_scale_edgetpu", ["233 of 256 ops", "23 ops", "3,511,040", " 0 bytes"]),
        ("mapping/lstm_mnist/model_edgetpu", ["runtime 12"]),
    ],
)
def test_info(shared, model, words):
    output = invoke(commands.info, shared / f"models/{model}.tflite").output
    assert [word for word in words if word not in output] == []


def test_info_on_a_catalogue_name_shows_the_download_and_the_catalogues_classes(tmp_path, monkeypatch):
    builder, output = yolov8(2)
    file = builder.save(tmp_path, output)
    remote = Remote(file.as_uri(), f"sha256:{hashlib.sha256(file.read_bytes()).hexdigest()}")
    monkeypatch.setitem(
        catalogue.ENTRIES, "pets", catalogue.Entry("pets", 64, 1, "MIT", ("cat", "dog"), plain=remote)
    )
    monkeypatch.setattr(download, "show_progress", draw_download)
    monkeypatch.setenv("TILEDET_MIRROR", tmp_path.as_uri())
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pets").mkdir()  # a folder of that name is no model
    output = invoke(commands.info, "pets").output
    assert "Downloading model.tflite" in output and "2: cat, dog" in output


@pytest.mark.parametrize(
    ("model", "words"),
    [("mobiledet", "did you mean mobiledet-320"), ("x" * 999 + ".tflite", "too long")],
    ids=["name", "path"],
)
def test_a_model_that_is_not_there(model, words):
    assert words in str(invoke(commands.check, model).exception)
