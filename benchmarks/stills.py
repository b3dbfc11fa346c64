"""Stills, with the contestants taking turns in one run.

python -m benchmarks.stills [peers] [headline] [quick] [quick-reference] [merging] [--pictures N]

The two `quick` parts only count, so they need no idle machine.
"""

import json
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import DATA, REFERENCE, list_pictures, run_parts, seconds, thin_out, tool
from tiledet import Detector
from tiledet.boxes import Boxes
from tiledet.cores import usable_cores
from tiledet.devices import openvino
from tiledet.devices.interpreter import Interpreter, interpreter_module
from tiledet.model.loading import load_model
from tiledet.settings import Tiling
from tiledet.tiling.merge import merge, number_families
from tiledet.tiling.plan import plan_tiles
from tiledet.tiling.sheets import compose, locate
from tiledet.tiling.sightings import Sightings

ROUNDS, PICTURES = 3, 6
TURN = 9  # pictures for each contestant in its turn: enough that starting a stream counts for little
THRESHOLD = 0.1  # as for every AP50


def measure_peers(most):
    """The reference model on LiteRT, beside bare invokes, SAHI and supervision."""
    paths, cores, peers = list_pictures("near")[: most or PICTURES], usable_cores(), tool("peers")
    networks = [Interpreter(REFERENCE) for _ in range(cores)]
    tensor = load_model(REFERENCE).encode(cv2.imread(str(paths[0]))[:320, :320])
    with Detector(REFERENCE, device="cpu", threshold=0.1) as detector, ThreadPoolExecutor(cores) as threads:
        sheets = sum(result.inferences for result in detector.stream(paths))

        def peer(name):
            detect = peers["PEERS"][name](peers["Yolo"](REFERENCE, 0.1, cores))
            return lambda: [detect(cv2.imread(str(path))[..., ::-1].copy()) for path in paths]

        def invokes(network):
            for _ in range(sheets // cores):
                network.run(tensor)

        jobs = {
            "tiledet": lambda: list(detector.stream(paths)),
            "bare invokes of as many tiles": lambda: list(threads.map(invokes, networks)),
            "SAHI": peer("sahi"),
            "supervision": peer("supervision"),
        }
        rounds = [{name: seconds(job) for name, job in jobs.items()} for _ in range(ROUNDS)]
    print(f"{cores} cores, {sheets / len(paths):.0f} inferences a picture, median of {ROUNDS} rounds")
    for name in jobs:
        each_s = statistics.median(times[name] for times in rounds) / len(paths)
        ratio = statistics.median(times[name] / times["tiledet"] for times in rounds)
        print(f"  {name:30} {1000 * each_s:5.0f} ms a picture; tiledet runs at {ratio:.2f} times its rate")


class ForSahi:
    """A model as the peers' script wants it. SAHI asks for one tile at a time, so each gets every core."""

    threshold = THRESHOLD

    def __init__(self, path, device):
        self.model, self.calls, cores = load_model(path), 0, usable_cores()
        self.size = self.model.size_wh[0]
        self.run = open_wide_litert(path, cores) if device == "cpu" else open_wide_openvino(path, cores)

    def __call__(self, rgb):
        self.calls += 1
        (sheet,) = plan_tiles(rgb.shape[1::-1], self.model.size_wh, Tiling(())).sheets
        bgr = compose(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), sheet, self.model.size_wh)
        found = locate(self.model.decode(self.run(self.model.encode(bgr)), THRESHOLD), sheet).boxes
        return found.xyxy, found.scores, found.class_ids


def open_wide_litert(path, cores):
    network = interpreter_module().Interpreter(str(path), num_threads=cores)
    network.allocate_tensors()
    (source,), outputs = network.get_input_details(), network.get_output_details()

    def run(tensor):
        network.set_tensor(source["index"], tensor)
        network.invoke()
        return [network.get_tensor(output["index"]) for output in outputs]

    return run


def open_wide_openvino(path, cores):
    """With tiledet's rewrites, so that both sides run the same network."""
    core = openvino.import_openvino().Core()
    network = openvino.read_network(load_model(path))
    options = {"NUM_STREAMS": 1, "INFERENCE_NUM_THREADS": cores, "ENABLE_HYPER_THREADING": True}
    request = core.compile_model(network, "CPU", options).create_infer_request()
    return lambda tensor: list(request.infer([tensor], share_outputs=True).values())


def start_sahi(path, device):
    model, peers = ForSahi(path, device), tool("peers")
    detect = peers["PEERS"]["sahi"](model)

    def search(picture):
        before = model.calls
        found = zip(*detect(cv2.cvtColor(cv2.imread(str(picture)), cv2.COLOR_BGR2RGB)), strict=True)
        detections = [{"label": model.model.names[c], "score": s, "box": box} for box, s, c in found]
        return {"source": str(picture), "inferences": model.calls - before, "detections": detections}

    return lambda paths: list(map(search, paths))


def score_part(name, lines):
    """AP50 on those of a set's pictures that have a result."""
    labels, searched = (
        json.loads((DATA / f"{name}.json").read_text()),
        {Path(r["source"]).name for r in lines},
    )
    labels["images"] = [image for image in labels["images"] if image["file_name"] in searched]
    ids = {image["id"] for image in labels["images"]}
    present = {label["category_id"] for label in labels["annotations"] if label["image_id"] in ids}
    labels["categories"] = [category for category in labels["categories"] if category["id"] in present]
    with tempfile.NamedTemporaryFile("w") as file:
        print(json.dumps(labels), file=file, flush=True)
        return tool("score")["score"](file.name, lines)["ap50"]


def measure_headline(most):
    """The built-in model on both sides, on every 1080p picture of the labelled sets, from file to boxes."""
    with ExitStack() as stack:
        jobs = {}
        for device in ("cpu", "openvino"):
            detector = stack.enter_context(Detector(device=device, threshold=THRESHOLD))
            jobs[f"SAHI, {device}"] = start_sahi(detector.model_path, device)
            for quick in (False, True):
                jobs[f"tiledet, {device}{', quick' * quick}"] = lambda paths, d=detector, quick=quick: [
                    result.to_dict() for result in d.stream(paths, quick=quick)
                ]
        for job in jobs.values():
            job([next((DATA / "thermal").iterdir())])  # to warm up
        for name in ("aerial", "near"):
            images = json.loads((DATA / f"{name}.json").read_text())["images"]
            paths = [DATA / name / image["file_name"] for image in images if image["height"] == 1080]
            paths = thin_out(paths, most)
            lines, times_s = {way: [] for way in jobs}, dict.fromkeys(jobs, 0)
            for turn in (paths[first : first + TURN] for first in range(0, len(paths), TURN)):
                for way, job in jobs.items():
                    times_s[way] += seconds(lambda: lines[way].extend(job(turn)))  # noqa: B023
            print(
                f"{name}, {len(paths)} pictures: AP50, inferences, ms, rate against SAHI on cpu and openvino"
            )
            for way, took_s in times_s.items():
                inferences = statistics.mean(line["inferences"] for line in lines[way])
                rates = " ".join(f"{times_s[f'SAHI, {d}'] / took_s:5.2f}" for d in ("cpu", "openvino"))
                figures = (
                    f"{score_part(name, lines[way]):5.1f} {inferences:5.1f} {1000 * took_s / len(paths):5.0f}"
                )
                print(f"  {way:26} {figures} {rates}", flush=True)


def measure_quick(most, model=None, names=("aerial", "near", "empty", "everyday", "thermal", "night")):
    """What `quick` saves and loses."""
    with Detector(model, device="cpu" if model else "openvino", threshold=THRESHOLD) as detector:
        for name in names:
            paths = list_pictures(name, most)
            runs = [[r.to_dict() for r in detector.stream(paths, quick=q)] for q in (False, True)]
            full, quick = (statistics.mean(line["inferences"] for line in lines) for lines in runs)
            scores = "" if name == "empty" else "; AP50 {} to {}".format(*(score_part(name, r) for r in runs))
            print(f"{name:9} {full:.1f} inferences to {quick:.1f}, {quick / full:.1%}{scores}", flush=True)


def measure_merging():
    time_merge(5_000, (1920, 1080))
    time_merge(20_000, (3840, 2160))
    time_merge(80_000, (7680, 4320))
    time_merge(20_000, (1920, 1080))


def time_merge(count, frame_wh):
    """Boxes of 10 to 60 px, spread over the finest tiles."""
    rng = np.random.default_rng(0)
    tiles = plan_tiles(frame_wh, (320, 320), Tiling()).levels[-1]
    regions = np.float32([sheet[0].region for sheet in tiles.sheets])
    views = rng.integers(0, len(regions), count)
    corners = rng.uniform(regions[views, :2], regions[views, 2:] - 10)
    xyxy = np.c_[corners, np.minimum(corners + rng.uniform(10, 60, (count, 2)), regions[views, 2:])]
    boxes = Boxes(np.float32(xyxy), np.float32(rng.uniform(0.1, 1, count)), rng.integers(0, 2, count))
    sightings = Sightings.of(boxes, views, regions, np.full(len(regions), tiles.scale, np.float32))
    took_s = min(
        seconds(lambda: merge(sightings, frame_wh, number_families(["person", "car"]))) for _ in range(3)
    )
    print(f"Merging {count:6,} boxes on {frame_wh[0]} x {frame_wh[1]}: {1000 * took_s:.0f} ms")


PARTS = {
    "peers": measure_peers,
    "headline": measure_headline,
    "quick": measure_quick,
    "quick-reference": lambda most: measure_quick(most, REFERENCE, ("everyday", "aerial")),
    "merging": lambda most: measure_merging(),
}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
