"""Real files first; then their real outputs, rearranged as other exports of the same families have them."""

import json
import zipfile
from dataclasses import replace

import cv2
import numpy as np
import pytest

from tiledet import Detector, ModelError, SettingError
from tiledet.boxes import iou
from tiledet.devices.interpreter import Interpreter
from tiledet.labels import COCO_80, COCO_90
from tiledet.model import loading as model_module
from tiledet.model.graph import Tensor
from tiledet.model.loading import load_model
from tiledet.sources.pictures.images import read_image
from tiledet.tiling.sheets import compose, letterbox, locate

DETECTORS = [
    "ssd_mobilenet_v1_300",
    "yolo11n_320_float_io",
    "yolo26n_320_end2end",
    "yolo26n_640_nchw",
    "yolo_masks_640",
    "yolofastest_320",
    "yolofastest_face_grey_320",
    "yolov5n_224",
    "yolov8n_192_split",
    "yolov8n_224x320",
    "yolov8n_320",
    "yolov8n_320_odd_scale",
    "yolov8n_320_raw_head",
    "yolox_nano_320",
]
POSE = {"task": "pose", "names": {"0": "person"}}


@pytest.mark.parametrize("name", DETECTORS)
def test_each_detector_finds_the_expected_boxes(shared, bus, name):
    expected = json.loads((shared / "models/expected_bus.json").read_text())[name]
    path = shared / f"models/detectors/{name}.tflite"
    options = {"anchors": expected.get("anchors"), "tile": "none", "merge": "nms", "threads": 1}
    with Detector(path, threshold=0.15, **options) as detector:  # kernels differ by up to 0.1 in score
        result = detector.detect(bus)
    for wanted in expected["detections"]:
        overlaps = iou(result.xyxy, np.array(wanted["box"])) * (result.class_ids == wanted["class_id"])
        if wanted["score"] >= 0.5:
            assert overlaps.max() > 0.7, wanted
            assert result.scores[overlaps.argmax()] == pytest.approx(wanted["score"], abs=0.15)
    expected_xyxy = np.array([wanted["box"] for wanted in expected["detections"]])
    assert all(iou(expected_xyxy, box).max() > 0.7 for box in result.filter(threshold=0.5).xyxy)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("refuse/classifier", "not those of a detector"),
        ("refuse/yolo26n_coarse_boxes", "step of 0.306"),
        ("refuse/ethos_u", "Ethos-U"),
        ("refuse/flex_op", "Flex delegate"),
        ("refuse/unknown_op", "unknown custom op"),
        ("detectors/yolofastest_320", "--anchors"),
        ("detectors/absent", "No such file"),
    ],
)
def test_each_refusal_is_one_sentence_with_the_reason(shared, name, words):
    with pytest.raises(ModelError, match=words) as refusal:
        load_model(shared / f"models/{name}.tflite")
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("size", [0, 6, 40, 5000, 3_000_000])
def test_a_cut_off_file_is_refused(reference_model, tmp_path, size):
    (tmp_path / "cut.tflite").write_bytes(reference_model.read_bytes()[:size])
    with pytest.raises(ModelError, match=r"cut\.tflite"):
        Detector(tmp_path / "cut.tflite")


def test_a_16_bit_yolox_finds_the_people(shared, bus):
    with Detector(shared / "models/odd/yolox_nano_320_int16.tflite", tile="none", threads=1) as detector:
        assert [found.label for found in detector.detect(bus)].count("person") >= 3


def test_an_ssd_finds_more_than_the_ten_boxes_that_it_was_exported_with(shared, bus):
    person = cv2.resize(read_image(bus)[390:910, 30:260], (50, 100), interpolation=cv2.INTER_AREA)
    with Detector(
        shared / "models/detectors/ssd_mobilenet_v1_300.tflite", tile="none", threads=1
    ) as detector:
        assert len(detector.detect(np.tile(person, (3, 6, 1)))) > 10


def test_names_come_from_the_file(shared):
    folder = shared / "models/detectors"
    assert len(load_model(folder / "yolo_masks_640.tflite").names) == 3
    assert load_model(folder / "ssd_mobilenet_v1_300.tflite").names[:3] == ("person", "bicycle", "car")
    assert load_model(folder / "yolov5n_224.tflite").names == COCO_80


def test_labels_are_never_off_by_one(shared, reference_model):
    with pytest.raises(ModelError, match="80 classes but 81 names"):
        load_model(reference_model, ["background", *COCO_80])
    assert (
        load_model(shared / "models/detectors/ssd_mobilenet_v1_300.tflite", ["???", *COCO_90]).names
        == COCO_90
    )


def test_wrong_anchors_are_explained(shared):
    path = shared / "models/detectors/yolofastest_320.tflite"
    with pytest.raises(SettingError, match="pairs of width and height"):
        load_model(path, anchors="10,14 23")
    with pytest.raises(ModelError, match="5 anchors do not fit"):
        load_model(path, anchors=[10] * 10)


def test_a_file_from_a_later_version_says_to_upgrade(shared, tmp_path):
    path = tmp_path / "later.tflite"
    path.write_bytes((shared / "models/detectors/yolov5n_224.tflite").read_bytes())
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("tiledet.json", '{"version": 2}')
    with pytest.raises(ModelError, match="upgrade tiledet"):
        load_model(path)


@pytest.fixture(scope="module")
def rearranged(shared, bus):
    """The people in a real model's outputs, as they are and as `change` rearranges them."""
    runs = {}

    def run(name, change, metadata=None, quantise=False):
        if name not in runs:
            model = load_model(shared / f"models/detectors/{name}.tflite")
            sheet = letterbox((0, 0, 810, 1080), model.size_wh[1] / 1080, model.size_wh)
            stored = Interpreter(model.path).run(model.encode(compose(read_image(bus), sheet, model.size_wh)))
            runs[name] = model, sheet, stored
        model, sheet, stored = runs[name]
        outputs = change(
            *(tensor.real(values) for tensor, values in zip(model.graph.outputs, stored, strict=True))
        )
        tensors = [Tensor("", values.shape, values.dtype) for values in outputs]
        if quantise:
            steps = [float(np.ptp(values)) / 255 for values in outputs]
            zeros = [round(-values.min() / step) for values, step in zip(outputs, steps, strict=True)]
            tensors = [
                Tensor("", t.shape, np.dtype("uint8"), s, z, s)
                for t, s, z in zip(tensors, steps, zeros, strict=True)
            ]
            outputs = [
                np.rint(t.level(v)).clip(0, 255).astype(np.uint8)
                for t, v in zip(tensors, outputs, strict=True)
            ]
        attachments = {"metadata.json": json.dumps(metadata).encode()} if metadata else {}
        graph = replace(model.graph, outputs=tuple(tensors), attachments=attachments)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(model_module, "read_graph", lambda path: graph)
            variant = load_model(model.path)
        found = [locate(m.decode(o, 0.1), sheet).boxes for m, o in ((model, stored), (variant, outputs))]
        return [boxes.xyxy[(boxes.class_ids == 0) & (boxes.scores > 0.45)] for boxes in found]

    return run


def noise(*shape, low=0.0):
    return np.random.default_rng(0).uniform(low, 1, shape).astype(np.float32)


def pixels(values, axis=1):
    scale = np.ones(values.shape[axis], np.float32)
    scale[:4] = 320
    return values * (scale[:, None] if axis == 1 else scale)


def corners(xywh):
    return np.concatenate([xywh[:, :2] - xywh[:, 2:4] / 2, xywh[:, :2] + xywh[:, 2:4] / 2], axis=1)


def by_stride(values):
    return [
        part.reshape(1, side, side, -1)
        for part, side in zip(np.split(values, [1600, 2000], 1), (40, 20, 10), strict=True)
    ]


def join(*parts, axis=1):
    return np.concatenate(parts, axis=axis)


V8, RAW, V5, END = "yolov8n_320", "yolov8n_320_raw_head", "yolov5n_224", "yolo26n_320_end2end"
PROTOTYPES = noise(1, 80, 80, 32)
VARIANTS = {
    "boxes in pixels": (V8, lambda out: [pixels(out)]),
    "channels last": (V8, lambda out: [out.swapaxes(1, 2).copy()]),
    "one class": (V8, lambda out: [out[:, :5].copy()]),
    "two classes, six channels": (V8, lambda out: [out[:, :6].copy()]),
    "split, scores first": (V8, lambda out: [out[:, 4:].copy(), out[:, :4].copy()]),
    "split, four classes": (V8, lambda out: [out[:, 4:8].copy(), out[:, :4].copy()]),
    "split, 64 named classes": (
        V8,
        lambda out: [out[:, 4:68].copy(), out[:, :4].copy()],
        {"names": COCO_80[:64]},
    ),
    "channels last, three named classes": (
        V8,
        lambda out: [out[:, :7].swapaxes(1, 2).copy()],
        {"names": COCO_80[:3]},
    ),
    "objectness and 79 named classes": (
        V8,
        lambda out: [join(out[:, :4], out[:, :1] * 0 + 1, out[:, 4:83]).swapaxes(1, 2).copy()],
        {"names": COCO_80[:79]},
    ),
    "split, corners in pixels": (V8, lambda out: [pixels(corners(out)), out[:, 4:].copy()], None, True),
    "objectness, as YOLOv6": (
        V8,
        lambda out: [join(out[:, :4], out[:, :1] * 0 + 1, out[:, 4:]).swapaxes(1, 2).copy()],
    ),
    "pose": (V8, lambda out: [join(out[:, :5], noise(1, 51, 2100))], POSE),
    "segmentation": (V8, lambda out: [PROTOTYPES, join(out, noise(1, 32, 2100, low=-1))]),
    "a pair for each stride": (
        RAW,
        lambda logits, bins: by_stride(bins)[::-1] + by_stride(logits),
        None,
        True,
    ),
    "one tensor for each stride": (RAW, lambda logits, bins: by_stride(join(bins, logits, axis=2))),
    "channels-first strides": (
        RAW,
        lambda *both: [p.transpose(0, 3, 1, 2).copy() for b in both for p in by_stride(b)],
    ),
    "flat strides": (RAW, lambda *both: [p.reshape(1, -1, b.shape[2]) for b in both for p in by_stride(b)]),
    "bins and logits in one": (RAW, lambda logits, bins: [join(bins, logits, axis=2).swapaxes(1, 2).copy()]),
    "64 classes": (RAW, lambda logits, bins: [logits[..., :64].copy(), bins]),
    "one raw class": (RAW, lambda logits, bins: by_stride(logits[..., :1]) + by_stride(bins)),
    "a best score beside 17 classes": (
        RAW,
        lambda logits, bins: [logits.max(2, keepdims=True), bins, logits[..., :17].copy()],
    ),
    "raw pose": (RAW, lambda logits, bins: [noise(1, 2100, 51), bins, logits[..., :1].copy()]),
    "one-class YOLOv5": (V5, lambda out: [out[..., :6].copy()]),
    "end to end in pixels": (END, lambda out: [pixels(out, axis=2)]),
    "end-to-end pose": (
        END,
        lambda out: [join(out * (out[..., 5:] == 0), noise(1, 300, 51), axis=2)],
        POSE | {"end2end": True},
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_other_exports_give_the_same_people(rearranged, variant):
    expected, found = rearranged(*VARIANTS[variant])
    assert len(found) == len(expected) >= 3
    assert iou(expected[:, None], found).max(axis=1).min() > 0.85


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda out: [join(out[:, :5], noise(1, 51, 2100))], {}, "may be a pose"),
        (lambda out: [join(out, noise(1, 1, 2100))], {"metadata": {"task": "obb"}}, "rotated boxes"),
        (lambda out: [join(out, noise(1, 1, 2100, low=-1) * 0.25)], {}, "rotated-box"),
        (lambda out: [out[:, :7].swapaxes(1, 2).copy()], {}, "3 classes, or 2 and an objectness"),
        (lambda out: [pixels(out)], {"quantise": True}, "too coarse"),
    ],
)
def test_exports_that_would_give_nonsense_are_refused(rearranged, change, options, words):
    with pytest.raises(ModelError, match=words):
        rearranged(V8, change, **options)
