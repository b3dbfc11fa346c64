import json
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest

pytest.importorskip("torch", reason="needs the `train` extra")

import torch
from ai_edge_litert import schema_py_generated as schema

from tests.conftest import SAMPLE
from tiledet import Detector, ModelError, SettingError
from tiledet.datasets import read_dataset
from tiledet.model.catalogue import BUILTIN
from tiledet.toolkit.graph.reader import read_network
from tiledet.training import quantise, run, train
from tiledet.training.architecture import TorchModel, decode_cells
from tiledet.training.checkpoint import read_checkpoint
from tiledet.training.export import export
from tiledet.training.loss import EMPTY_WEIGHT, RIVAL_WEIGHT, measure_loss
from tiledet.training.mining import LEAST_SCORE, mine_false_boxes
from tiledet.training.overlays import add_overlay
from tiledet.training.pictures import IGNORE, Gap, Picture, choose_classes, split_dataset
from tiledet.training.sheets import Sampler, Sheet
from tiledet.training.start import load_saved_model, read_saved_model
from tiledet.training.trainer import Trainer

NO_BOXES = np.zeros((0, 5), np.float32)
BISON_XYXY = (51, 26, 276, 188)


@pytest.fixture(scope="module")
def bison():
    return cv2.resize(cv2.imread(str(SAMPLE))[400:1000, 60:860], (320, 240), interpolation=cv2.INTER_AREA)


@pytest.fixture(scope="module")
def labels(tmp_path_factory, bison):
    folder = tmp_path_factory.mktemp("herd")
    x1, y1, x2, y2 = BISON_XYXY
    for number in range(4):
        cv2.imwrite(str(folder / f"{number}.png"), bison)
    coco = {
        "images": [{"id": number, "file_name": f"{number}.png"} for number in range(4)],
        "categories": [{"id": 0, "name": "herd"}, {"id": 1, "name": "cow", "supercategory": "herd"}],
        "annotations": [
            {"image_id": n, "category_id": 1, "bbox": [x1, y1, x2 - x1, y2 - y1]} for n in range(4)
        ],
    }
    (folder / "herd.json").write_text(json.dumps(coco))
    return folder / "herd.json"


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    make_batch = Sampler.make_batch
    monkeypatch.setattr(
        Sampler, "make_batch", lambda self, seed, count, px: make_batch(self, seed, max(count // 8, 1), px)
    )
    monkeypatch.setattr(run, "QUANTISATION_BATCHES", 4)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def make_sampler(bison, night=False):
    return Sampler(
        [Picture(bison[..., ::-1].copy(), np.array([[*BISON_XYXY, 0]], np.float32))], ["car"], night
    )


def test_trains_a_model_that_tiledet_runs(labels, tmp_path):
    stages = []
    evaluation = train(
        labels, tmp_path / "cow.tflite", steps=2, hold_out=0.25, progress=lambda *now: stages.append(now)
    )
    assert ("Training", 2, 2) in stages
    assert (evaluation.classes["cow"].ap50, evaluation.pictures) == (100, 1)
    assert {path.name for path in tmp_path.iterdir()} == {"cow.tflite", "cow.float.tflite", "cow.pt"}
    filters = [
        op.inputs[1].values() for op in read_network(tmp_path / "cow.tflite").ops if op.kind == "CONV_2D"
    ]
    assert max(np.abs(each).max() for each in filters) == 63
    with pytest.raises(SettingError, match="another run, with seed 0 and not 1"):
        train(labels, tmp_path / "cow.tflite", hold_out=0.25, seed=1)


def test_the_start_is_the_built_in_model(bison, tmp_path):
    model, names = TorchModel(2), ["animal", "yeti"]
    load_saved_model(model, names, read_saved_model(BUILTIN), make_sampler(bison).make_batch([0], 8, 128)[0])
    (tmp_path / "start.tflite").write_bytes(export(model, None, names))
    with (
        Detector(tmp_path / "start.tflite", device="cpu") as ours,
        Detector(BUILTIN, device="cpu") as builtin,
    ):
        found, expected = ours.detect(bison)[0], builtin.detect(bison)[0]
    assert found.label == expected.label == "animal"
    assert found.score == pytest.approx(expected.score, abs=0.05)
    assert found.box == pytest.approx(expected.box, abs=5)


def test_another_network_cannot_be_the_start(reference_model):
    with pytest.raises(ModelError, match="another kind of network"):
        read_saved_model(reference_model)


def test_a_resumed_run_is_the_same_run(bison, tmp_path):
    settings = {"classes": ["car"], "pictures": 1, "seed": 0}

    def make_trainer(seed):
        torch.manual_seed(seed)
        return Trainer(TorchModel(1), make_sampler(bison), 0.5, settings)

    whole, resumed = make_trainer(0), make_trainer(1)
    whole.run(1, 1, 1, tmp_path / "first.pt", None)
    resumed.resume(read_checkpoint(tmp_path / "first.pt", settings))
    for trainer in (whole, resumed):
        trainer.run(2, 1, 1, tmp_path / "second.pt", None)
    torch.testing.assert_close(resumed.average.state_dict(), whole.average.state_dict(), rtol=0, atol=0)


def test_a_version_1_checkpoint_carries_on(bison, tmp_path):
    """The fixture is from 0.1.0's trainer, with each large tensor stored as one repeated value."""

    def fill(value):
        if isinstance(value, dict):
            return {key: fill(each) for key, each in value.items()}
        if not torch.is_tensor(value):
            return value
        return value * (0.5 + torch.rand(value.shape)) if value.ndim else value.clone()

    torch.save(fill(torch.load(Path(__file__).with_name("version-1.pt"))), tmp_path / "old.pt")
    settings = {"classes": ["cow"], "pictures": 3, "seed": 0}
    trainer = Trainer(TorchModel(1), make_sampler(bison), 0.5, settings)
    trainer.resume(read_checkpoint(tmp_path / "old.pt", settings))
    assert (trainer.step, trainer.rate) == (1, 1)
    trainer.run(2, 1, 1, tmp_path / "old.pt", None)
    assert read_checkpoint(tmp_path / "old.pt", settings)["step"] == 2
    assert all(weight.isfinite().all() for weight in trainer.average.parameters())


def test_a_run_that_split_its_pictures_by_name_carries_on_with_that_split(labels, tmp_path):
    output, checkpoint = tmp_path / "cow.tflite", tmp_path / "cow.pt"
    train(labels, output, steps=1, hold_out=0.5)
    state = torch.load(checkpoint)
    assert state["settings"].pop("held out by recording")
    torch.save(state, checkpoint)
    splits = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run.Run, "_write_model", lambda self, *_: splits.append(self.held_out))
        for steps in (2, 3):
            train(labels, output, steps=steps, hold_out=0.5)
    by_hash = sorted((f"{n}.png" for n in range(4)), key=lambda name: zlib.crc32(name.encode()))
    assert [[each.name for each in held_out.pictures] for held_out in splits] == [by_hash[:2]] * 2
    assert torch.load(checkpoint)["step"] == 3


def test_another_file_is_not_taken_for_a_checkpoint(labels, tmp_path):
    (tmp_path / "best.pt").write_bytes(b"someone's weights")
    with pytest.raises(SettingError, match="not a checkpoint"):
        train(labels, tmp_path / "best.tflite", hold_out=0.25)
    assert (tmp_path / "best.pt").read_bytes() == b"someone's weights"


def test_classes_and_the_split(labels):
    dataset = read_dataset(labels)
    assert choose_classes(dataset, None, False).names == ("cow",)
    assert choose_classes(dataset, ["herd"], False).count_objects().tolist() == [4]
    training, held_out = split_dataset(dataset, 0.25)
    assert sorted(each.name for each in training.pictures + held_out.pictures) == [
        f"{n}.png" for n in range(4)
    ]
    with pytest.raises(SettingError, match="Cannot hold out 10% of 4 pictures"):
        split_dataset(dataset, None)


def find_gradients(gaps=(), empty=(), boxes=NO_BOXES):
    """Of two classes' logits on an 8 x 8 grid, with every score at 0.5."""
    outputs = {f"boxes_{s}": torch.ones(1, 4, 64 // s, 64 // s) for s in (8, 16)}
    outputs |= {f"scores_{s}": torch.zeros(1, 2, 64 // s, 64 // s, requires_grad=True) for s in (8, 16)}
    sheet = Sheet(None, np.float32(boxes), np.float32(gaps).reshape(-1, 6), np.float32(empty).reshape(-1, 4))
    measure_loss(*decode_cells(outputs), [sheet]).sum().backward()
    return outputs["scores_8"].grad[0]


@pytest.mark.parametrize(("believed_from", "share"), [(0, 0), (0.4, 0), (0.6, 1)])
def test_a_gap_spares_the_boxes_that_are_believed(believed_from, share):
    shares = find_gradients(gaps=[0, 0, 32, 64, 1, believed_from]) / find_gradients()
    assert (shares[1, :, :4] == share).all()
    assert (shares[0] == 1).all() and (shares[1, :, 4:] == 1).all()


def test_an_empty_picture_teaches_more():
    shares = find_gradients(empty=[0, 0, 32, 64]) / find_gradients()
    assert (shares[..., :4] == EMPTY_WEIGHT).all() and (shares[..., 4:] == 1).all()


def test_another_class_on_an_object_is_a_grave_mistake():
    walker, middle, outside = [0, 0, 32, 64, 0], (1, 4, 2), (1, 4, 6)
    alone = find_gradients(boxes=[walker])
    assert alone[middle] / alone[outside] == RIVAL_WEIGHT
    in_a_gap = find_gradients(gaps=[0, 0, 64, 64, 1, 0], boxes=[walker])
    assert in_a_gap[middle] == alone[middle]
    for other in (1, IGNORE):  # such as a horse under its rider
        together = find_gradients(boxes=[walker, [0, 16, 40, 64, other]])
        assert together[middle] / together[outside] <= 1


def test_captions_vary_and_hide_no_object():
    rng, grey = np.random.default_rng(0), np.full((160, 160, 3), 128, np.uint8)
    written = [add_overlay(rng, grey, np.float32([[60, 60, 90, 100]]))[0] != grey for _ in range(300)]
    assert len({ink.sum() for ink in written}) > 20
    assert max(ink[60:100, 60:90].mean() for ink in written) <= 0.25


def test_all_of_a_caption_lies_in_the_box_that_is_given_for_it():
    rng, grey = np.random.default_rng(0), np.full((160, 160, 3), 128, np.uint8)
    outcomes = [add_overlay(rng, grey, NO_BOXES[:, :4]) for _ in range(100)]
    assert sum(len(xyxy) for _, xyxy in outcomes) > 10
    for written, xyxy in outcomes:
        ink = written != grey
        for x1, y1, x2, y2 in xyxy.astype(int):
            ink[y1:y2, x1:x2] = False
        assert not ink.any()


def test_mining_finds_only_boxes_that_are_surely_false(bison):
    rgb, animal = bison[..., ::-1].copy(), 2
    pictures = [
        Picture(rgb, NO_BOXES),
        Picture(rgb, np.float32([[0, 0, 9, 9, 0]])),  # a person elsewhere
        Picture(rgb, np.float32([[0, 0, 9, 9, animal]])),  # where there is one, the labels may miss another
        Picture(rgb, np.float32([[100, 100, 120, 120, 0]])),
        Picture(rgb, NO_BOXES, gaps=(Gap(animal, 0),)),
        Picture(rgb, np.float32([[*BISON_XYXY, IGNORE]])),  # what a teacher saw
        Picture(rgb, NO_BOXES, is_complete=False),
    ]
    stale = np.float32([[0, 0, 1, 1, 0.99, 4]])
    with Detector(device="cpu", threshold=LEAST_SCORE) as detector:
        found = mine_false_boxes(detector, pictures, stale, np.random.default_rng(0))
    on_bison = np.abs(found[:, :4] - BISON_XYXY).max(1) < 25
    assert set(found[on_bison, 5]) == {0, 1}
    assert stale[0].tolist() not in found.tolist()


def test_boxes_follow_their_objects_onto_the_sheets():
    rgb = np.zeros((300, 400, 3), np.uint8)
    rgb[100:160, 50:130] = 255
    sampler = Sampler([Picture(rgb, np.float32([[50, 100, 130, 160, 0]]))], ["car"], night=False)
    sheets = sampler.make_batch([0], 160, 256)[1]
    insides = [
        sheet.rgb[y1 + 2 : y2 - 1, x1 + 2 : x2 - 1].mean()
        for sheet in sheets
        for x1, y1, x2, y2, class_id in sheet.boxes.astype(int)
        if class_id == 0
    ]
    assert len(insides) > 20 and min(insides) > 140


def test_only_night_training_takes_colour_away():
    red = np.full((300, 300, 3), (200, 40, 40), np.uint8)

    def count_grey(night):
        sheets = Sampler([Picture(red, NO_BOXES)], ["car"], night).make_batch([0], 320, 64)[1]
        return sum(np.ptp(sheet.rgb[2, 2]) < 10 for sheet in sheets)

    assert count_grey(False) == 0 < count_grey(True)


def test_rounding_makes_up_for_its_errors():
    torch.manual_seed(0)
    inputs = torch.randn(2000, 1) + 0.2 * torch.randn(2000, 100)  # taps that resemble each other
    levels = 20 * torch.randn(8, 100, 1, 1).clamp(-3, 3)
    rounded = quantise.round_weights(levels.clone(), quantise._find_spread(inputs.T @ inputs))
    ours, plain = ((inputs @ (each - levels).flatten(1).T).std() for each in (rounded, levels.round()))
    assert ours < plain / 2


def test_export_needs_no_arguments_of_the_schemas_constructors(monkeypatch):
    """Those of ai-edge-litert 1.4, the oldest that is allowed, take none."""
    model = TorchModel(1).eval()
    expected = export(model, None, ["a"])
    for name, kind in vars(schema).items():
        if name.endswith("OptionsT"):
            monkeypatch.setattr(kind, "__init__", lambda self, init=kind.__init__: init(self))
    assert export(model, None, ["a"]) == expected
