"""The shipped model: the form that the Edge TPU needs, and a guard on its accuracy."""

import json
import re
import runpy
import zipfile

import pytest
import tflite

from tests.conftest import ROOT
from tiledet import Detector
from tiledet.model.catalogue import BUILTIN
from tiledet.model.loading import load_model

NAMES = ("person", "vehicle", "animal")
CARD = (ROOT / "models/README.md").read_text()
# The highest version of each operation that Edge TPU compilers 14 to 16 all read.
MAPPED = {"QUANTIZE": 2, "CONV_2D": 3, "ADD": 2, "PAD": 2, "MAX_POOL_2D": 2, "RESIZE_NEAREST_NEIGHBOR": 2}


@pytest.fixture(scope="module")
def operators():
    """The name, version, input tensors and output tensor of each operation."""
    model = tflite.Model.GetRootAs(BUILTIN.read_bytes())
    graph, rows = model.Subgraphs(0), []
    for operator in map(graph.Operators, range(graph.OperatorsLength())):
        code = model.OperatorCodes(operator.OpcodeIndex())
        name = tflite.opcode2name(code.BuiltinCode())
        rows.append((name, code.Version(), set(operator.InputsAsNumpy()), operator.Outputs(0)))
    return rows


@pytest.fixture(scope="module")
def detector():
    with Detector(BUILTIN, device="cpu", threshold=0.1) as detector:
        yield detector


def test_fits_the_cache_on_the_chip():
    assert BUILTIN.stat().st_size <= 4_000_000


def test_carries_its_class_names():
    with zipfile.ZipFile(BUILTIN) as archive:
        assert json.loads(archive.read("tiledet.json")) == {"version": 1, "names": list(NAMES)}
    assert load_model(BUILTIN).names == NAMES


def test_takes_plain_rgb_and_gives_raw_heads():
    graph = load_model(BUILTIN).graph
    (image,) = graph.inputs
    assert (image.shape, image.dtype, image.zero_point) == ((1, 320, 320, 3), "uint8", 0)
    assert image.scale == pytest.approx(1 / 255)
    assert {output.name: output.shape for output in graph.outputs} == {
        "boxes_8": (1, 40, 40, 4),
        "scores_8": (1, 40, 40, 3),
        "boxes_16": (1, 20, 20, 4),
        "scores_16": (1, 20, 20, 3),
    }


def test_is_integer_throughout():
    graph = tflite.Model.GetRootAs(BUILTIN.read_bytes()).Subgraphs(0)
    types = {graph.Tensors(index).Type() for index in range(graph.TensorsLength())}
    assert types == {tflite.TensorType.UINT8, tflite.TensorType.INT8, tflite.TensorType.INT32}


def test_uses_only_operations_that_the_compiler_maps(operators):
    assert [(name, version) for name, version, _, _ in operators if version > MAPPED.get(name, 0)] == []


def test_padding_feeds_only_convolutions(operators):
    """Padding on the top or left that goes straight into an ADD stops the compiler."""
    padded = {output for name, _, _, output in operators if name == "PAD"}
    assert {name for name, _, inputs, _ in operators if inputs & padded} == {"CONV_2D"}


def score(shared, labels, results):
    scorer = runpy.run_path(str(shared / "tools/score.py"))["score"]
    return scorer(labels, [result.to_dict() for result in results])


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", ["near", "everyday", "thermal", "night"])
def test_accuracy_is_within_a_point_of_the_cards(shared, detector, name):
    ap50, f1 = map(float, re.search(rf"\| `{name}` \| ([\d.]+) \| ([\d.]+) \|", CARD).groups())
    figures = score(shared, shared / f"data/{name}.json", detector.stream(shared / "data" / name))
    assert figures["ap50"] >= ap50 - 1 and figures["f1"] >= f1 - 1, figures


def test_accuracy_from_the_air(shared, detector, tmp_path):
    """All of the set takes over a minute. The floors are at most a point under the figures on this part."""
    labels = json.loads((shared / "data/aerial.json").read_text())
    labels["images"] = labels["images"][::14]
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    results = [detector.detect(shared / "data/aerial" / image["file_name"]) for image in labels["images"]]
    figures = score(shared, tmp_path / "labels.json", results)
    assert figures["ap50"] >= 71.7 and figures["f1"] >= 70.9, figures


def test_empty_places_stay_empty(shared, detector):
    results = detector.stream(sorted((shared / "data/empty").iterdir())[::3], threshold=0.3)
    assert sum(map(len, results)) <= 5
