"""A user's program, written against release 0.1.0. It must run unchanged under every later release.

python program.py PICTURE, in an empty folder; the picture shows one large person.
"""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import cv2

from tiledet import Detection, Detector, ModelError, Result, SettingError, SourceError, TiledetError
from tiledet.settings import StreamOptions

picture = sys.argv[1]
image = cv2.imread(picture)
LINE_KEYS = {"source", "frame", "timestamp", "width", "height", "inferences", "detections"}
OBJECT_KEYS = {"label", "class_id", "score", "box", "age_s"}


def raises(kind, function, *arguments, **options):
    try:
        function(*arguments, **options)
    except kind:
        return True
    return False


def use_a_still(detector):
    result = detector.detect(picture)
    assert isinstance(result, Result) and (result.source, result.frame) == (picture, 0)
    assert (result.height, result.width) == image.shape[:2] and result.inferences == len(result.regions) == 1
    label, class_id, score, (x1, y1, x2, y2), track_id, age_s = best = result[0]
    assert isinstance(best, Detection) and label == "person" == detector.names[class_id] == result.names[0]
    assert 0.3 <= score <= 1 and x1 < x2 and y1 < y2 and track_id is None and age_s == 0
    assert result.xyxy.shape == (len(result), 4) and result.track_ids is None and result.image is None
    assert len(result.filter(classes=["person"], threshold=score)) == len(result[result.scores >= score]) == 1
    assert result.draw(image, color="bgr", regions=True).shape == image.shape
    assert json.loads(result.to_json()) == result.to_dict() and result.to_dict().keys() >= LINE_KEYS
    assert result.to_coco(7, {"person": 1})[0].keys() >= {"image_id", "category_id", "bbox", "score"}
    assert list(detector.detect(image[..., ::-1], color="rgb")) == list(detector.detect(image))


def use_streams(detector):
    options = {"color": "bgr", "classes": ["person"], "threshold": 0.3, "budget": 2, "every_tile": False}
    options |= {"sweep_s": 5, "masks": [[(0, 0), (0.1, 0), (0, 0.1)]], "max_fps": None, "transport": "tcp"}
    options |= {"loop": False, "wait": False, "with_images": True, "on_error": print}
    assert StreamOptions(**options).budget == 2
    results = list(detector.stream([image] * 4, **options))
    assert [result.frame for result in results] == [0, 1, 2, 3] and results[-1].draw().shape == image.shape
    assert results[-1].to_dict()["detections"][0].keys() >= OBJECT_KEYS | {"track_id"}

    with detector.stream([image]) as stream:
        assert stream.get(timeout_s=100).frame == 0 and raises(StopIteration, stream.get, 100)
        assert (stream.status.frames, stream.status.blind, stream.status.problem) == (1, False, None)

    called, errors = [], []
    with detector.stream(["absent.jpg", picture], called.append, on_error=errors.append) as stream:
        assert stream.wait(timeout_s=100) and len(called) == 1 and isinstance(errors[0], SourceError)
    with detector.feed(on_result=called.append) as feed:
        feed.put(image, timestamp="noon")
    assert called[-1].timestamp == "noon"

    async def count():
        return len([result async for result in detector.stream([image])])

    assert asyncio.run(count()) == 1


def use_the_command_line():
    def run(line):
        return subprocess.run(
            [sys.executable, "-m", "tiledet", *line.split()], capture_output=True, text=True
        )

    cv2.imwrite("a.png", image)
    options = "--device cpu --threads 1 --tile none --threshold 0.3 --classes person --merge nms"
    done = run(f"a.png absent.jpg {options} --json -o out/ --draw-regions --coco found.json")
    (line,) = map(json.loads, done.stdout.splitlines())
    assert done.returncode == 1 and "absent.jpg" in done.stderr
    assert line.keys() >= LINE_KEYS and line["detections"][0].keys() >= OBJECT_KEYS
    assert len(json.loads(Path("found.json").read_text())) == len(line["detections"])
    assert cv2.imread("out/a.png").shape == image.shape
    assert run("a.png --threshold 30").returncode == 2


with Detector(
    "builtin",
    labels=None,
    anchors=None,
    device="cpu",
    threshold=0.3,
    classes=["person"],
    tile="none",
    overlap="20%",
    min_object=None,
    merge="seam",
    threads=1,
) as detector:
    assert detector.devices == ("cpu",) and detector.model_path.is_file()
    use_a_still(detector)
    use_streams(detector)
    assert raises(SourceError, detector.detect, "absent.jpg") and raises(TypeError, detector.feed, bugdet=1)
assert raises(TiledetError, detector.detect, image) and raises(ModelError, Detector, "absent.tflite")
assert raises(SettingError, Detector, threshold=30) and raises(ValueError, Detector, overlap="wide")
use_the_command_line()
print("kept")
