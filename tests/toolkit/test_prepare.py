import json
import os
from dataclasses import replace

import numpy as np
import pytest

from tests.conftest import tiledet
from tests.toolkit.builder import Builder, options, yolov5
from tests.toolkit.conftest import invoke
from tiledet import Detector
from tiledet.boxes import iou
from tiledet.cli import model as commands
from tiledet.errors import ModelError, SettingError, SourceError
from tiledet.model import catalogue
from tiledet.toolkit.compiler.check import check
from tiledet.toolkit.graph.reader import read_network, unpack
from tiledet.toolkit.graph.versions import Target
from tiledet.toolkit.graph.writer import pack
from tiledet.toolkit.repairs import edits as repairs
from tiledet.toolkit.repairs.agreement import compare
from tiledet.toolkit.repairs.prepare import prepare

FASTEST_ANCHORS = "12,18 37,49 52,132 115,73 119,199 242,238"


@pytest.fixture
def leaky_model(tmp_path):
    b = Builder()
    return b.save(tmp_path, b.op("LEAKY_RELU", [b.conv(b.input)], options=options("LeakyRelu", alpha=0.1)))


@pytest.mark.parametrize(
    "name",
    [
        "yolov8n_192_split",
        "yolov8n_224x320",
        "yolov8n_320_odd_scale",
        "yolov8n_320_raw_head",
        "yolo_masks_640",
        "yolov5n_224",
        "yolox_nano_320",
        "yolofastest_320",
    ],
)
def test_a_prepared_detector_maps_and_finds_the_same_objects_with_no_option(name, shared, bus, tmp_path):
    old, new = shared / f"models/detectors/{name}.tflite", tmp_path / "new.tflite"
    anchors = FASTEST_ANCHORS if "fastest" in name else None
    prepared = prepare(old, [bus], anchors=anchors, compare=compare)
    new.write_bytes(prepared.content)
    assert prepared.agreement.good and prepared.agreement.objects >= 3
    assert check(prepared.network, Target(compiler=14)).passes()
    if "yolox" not in name:
        assert {op.kind for op in prepared.network.ops}.isdisjoint({"TRANSPOSE", "RESHAPE", "SOFTMAX"})
    assert prepare(new, anchors=anchors).content == prepared.content

    with Detector(old, anchors=anchors, device="cpu", tile="none", threshold=0.4, threads=1) as detector:
        expected = detector.detect(bus)
    with Detector(new, device="cpu", tile="none", threshold=0.25, threads=1) as detector:
        found = detector.detect(bus)
    assert len(expected)
    # Weaker boxes are compared before suppression, above: PRELU's rounding changes which duplicate survives.
    for each in sorted(expected, key=lambda each: -each.score)[:2]:
        alike = [other.box for other in found if other.label == each.label]
        assert iou(np.array(each.box), np.array(alike)).max() > 0.6


def test_from_the_command_line(reference_model, bus, tmp_path):
    output, before = tmp_path / "new" / "model.tflite", reference_model.read_bytes()
    result = tiledet("model", "prepare", reference_model, bus, "-o", output)
    assert (result.returncode, result.stderr) == (0, "")
    assert all(words in result.stdout for words in ("Cut the YOLOv8/11 head", "found by both", "All 224 ops"))
    assert reference_model.read_bytes() == before
    old, new = unpack(before), read_network(output)
    assert new.metadata == old.metadata and new.attachments.items() > old.attachments.items()
    assert json.loads(new.attachments["tiledet.json"]) == {"version": 1, "strides": [8, 16, 32]}


def test_a_model_too_coarse_and_too_new_to_use_becomes_a_detector(shared, bus, tmp_path):
    network = read_network(shared / "models/refuse/yolo26n_coarse_boxes.tflite")
    assert check(network, Target()).rejected
    repairs.repair(network)
    assert not check(network, Target()).rejected
    (tmp_path / "new.tflite").write_bytes(pack(network))
    with Detector(tmp_path / "new.tflite", device="cpu", tile="none", threads=1) as detector:
        assert {"bus", "person"} <= {each.label for each in detector.detect(bus)}


def test_the_real_top_pad_is_repaired_exactly(shared):
    prepared = prepare(shared / "models/mapping/retina_pad_top/model.tflite", compare=compare)
    assert prepared.agreement.error == 0 and check(prepared.network, Target()).causes == []


def test_the_built_in_model_is_copied_unchanged(tmp_path):
    result = invoke(commands.prepare, catalogue.BUILTIN, "-o", tmp_path / "copy.tflite")
    assert "Nothing to repair" in result.output
    assert (tmp_path / "copy.tflite").read_bytes() == catalogue.BUILTIN.read_bytes()


def test_nothing_is_written_when_the_files_disagree(tmp_path):
    b = Builder()  # values so small that the error of mish's replacement is much of them
    x = b.conv(b.input, span=(-1.6, 0), gain=0.05, shift=-1.2)
    y = b.mish(x)
    y.scales, y.zero_points = (0.4 / 255,), (127,)
    result = invoke(commands.prepare, b.save(tmp_path, y), "-o", tmp_path / "new.tflite")
    assert "nothing was written" in str(result.exception) and "Retrain" in str(result.exception)
    assert [path.name for path in tmp_path.iterdir()] == ["model.tflite"]


def test_equal_tensors_do_not_excuse_different_objects(tmp_path, monkeypatch):
    def find_head_with_wrong_anchors(network):
        head = find_head(network)
        return replace(head, settings=head.settings | {"anchors": head.settings["anchors"][::-1]})

    find_head = repairs.find_head
    monkeypatch.setattr(repairs, "find_head", find_head_with_wrong_anchors)
    b, output = yolov5(3)
    agreement = prepare(b.save(tmp_path, output), compare=compare).agreement
    assert agreement.error == 0 and not agreement.good


def test_the_input_is_never_overwritten_by_any_of_its_names(leaky_model, tmp_path):
    before = leaky_model.read_bytes()
    (tmp_path / "link.tflite").symlink_to(leaky_model)
    for output in (leaky_model, tmp_path / "link.tflite"):
        assert isinstance(invoke(commands.prepare, leaky_model, "-o", output).exception, SettingError)
    assert leaky_model.read_bytes() == before


def test_a_model_that_the_interpreter_cannot_run_is_one_sentence(leaky_model):
    network = read_network(leaky_model)
    network.ops[0].kind, network.ops[0].custom_name = "CUSTOM", "unheard-of"
    leaky_model.write_bytes(pack(network))
    with pytest.raises(ModelError, match="no repair can be verified"):
        prepare(leaky_model)


def test_a_damaged_input_size_is_refused_before_pictures_of_that_size_are_made(leaky_model):
    network = read_network(leaky_model)
    network.inputs[0].shape = (1, 2**20, 16, 3)
    leaky_model.write_bytes(pack(network))
    with pytest.raises(ValueError, match="wrong shapes"):
        prepare(leaky_model, compare=compare)


def test_bad_pictures_are_named(leaky_model, tmp_path):
    (folder := tmp_path / "pictures").mkdir()
    assert "no pictures" in str(
        invoke(commands.prepare, leaky_model, folder, "-o", tmp_path / "new").exception
    )
    (folder / "broken.jpg").write_bytes(b"not a picture")
    refusal = invoke(commands.prepare, leaky_model, folder, "-o", tmp_path / "new").exception
    assert isinstance(refusal, SourceError) and "broken.jpg" in str(refusal)


def test_names_that_do_not_fit_are_not_recorded(tmp_path):
    b, output = yolov5(3)
    with pytest.raises(ModelError, match=r"model\.tflite, because .* 3 classes but 2 names"):
        prepare(b.save(tmp_path, output), labels=["cat", "dog"])


def test_why_no_objects_were_compared_names_no_temporary_file(leaky_model):
    assert prepare(leaky_model, compare=compare).agreement.new_refusal.startswith("Cannot use the new file")


def test_a_compiled_model_cannot_be_prepared_but_gets_told_what_to_upgrade(shared, tmp_path):
    model = shared / "models/compiled/yolov5n_160_edgetpu.tflite"
    result = invoke(commands.prepare, model, "-o", tmp_path / "new.tflite", "--runtime", 13)
    assert "prepare the file it was made from" in str(result.exception)
    assert "Upgrade libedgetpu" in result.output


def test_an_output_that_is_no_file_is_refused(leaky_model, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for output in (tmp_path / "pipe", leaky_model / "new.tflite", tmp_path / ("x" * 999)):
        assert "Cannot write" in str(invoke(commands.prepare, leaky_model, "-o", output).exception)
