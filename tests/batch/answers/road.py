"""A road along which a parcel travels. Its model has one layer, so a recording costs next to nothing."""

import tempfile
from pathlib import Path

import numpy as np

from tests.daemon.door import FPS, draw, film
from tests.toolkit.builder import Builder, options
from tiledet.batch import Outputs, search_files
from tiledet.model.heads.base import cells
from tiledet.toolkit.graph.subgraph import Tensor

_FOLDER = tempfile.TemporaryDirectory()
_SIDE, _RELU6, _VALID = 32, 3, 1


def build_model():
    """Its first box lies on the centre of all that is red, to the pixel. The door's model snaps to a grid."""
    centres = cells((_SIDE, _SIDE), (8, 16, 32))[0] / _SIDE
    bias = np.c_[centres, np.full_like(centres, 0.25), np.full(len(centres), -1)].T
    bias[:2, 0] = 0.5, 0.625
    redness = np.ones((_SIDE, _SIDE, 1)) * [1, -1, 0] / ((_SIDE / 4) ** 2 * 225 / 255)  # 1 for the parcel
    weights = np.zeros((*bias.shape, _SIDE, _SIDE, 3))
    weights[0, 0] = redness * ((np.arange(_SIDE) + 0.5) / _SIDE - 0.5)[:, None]
    weights[4, 0] = 3 * redness
    net = Builder((1, _SIDE, _SIDE, 3), "float")
    constants = [
        Tensor.of("", np.float32(6 * each)) for each in (weights.reshape(-1, _SIDE, _SIDE, 3), bias.ravel())
    ]
    layer = options("Conv2D", strideH=1, strideW=1, padding=_VALID, fusedActivationFunction=_RELU6)
    table = net.reshape(
        net.op("CONV_2D", [net.input, *constants], (1, 1, 1, bias.size), "float", layer), 1, *bias.shape
    )
    Path(_FOLDER.name, "labels.txt").write_text("parcel")
    net.save(Path(_FOLDER.name), net.arithmetic("MUL", table, [1 / 6], "float"))
    return {
        "model": f"{_FOLDER.name}/model.tflite",
        "labels": f"{_FOLDER.name}/labels.txt",
        "input_range": "0,1",
    }


SETTINGS = build_model() | {"device": "cpu", "threads": 1, "tile": "none"}
OPTIONS = [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()]
GATE = {"gate": [(0.5, 1), (0.5, 0)]}  # drawn upwards, so its right is the picture's
EAST = {"east": [(0.5, 0), (1, 0), (1, 1), (0.5, 1)]}
PARCEL = draw("across")[32:48, 16:32]


def show(left=None):
    image = draw()
    if left is not None:
        image[32:48, left : left + 16] = PARCEL
    return image


def travel(start=4, end=44):
    """Two seconds."""
    return [(1 / FPS, show(round(left))) for left in np.linspace(start, end, 2 * FPS)]


def wait(seconds, left=None):
    return [(seconds, show(left))]


def record(name, *parts, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return film(Path(name), *(scene for part in parts for scene in part), **options)


def record_two_trips(name="road.mp4", **options):
    """Of 24 s: east from 4 to 6 s, and west from 18 to 20 s."""
    return record(name, wait(4), travel(), wait(12), travel(44, 4), wait(4), **options)


def search(sources, settings=None, **outputs):
    return search_files(sources, Outputs(**outputs), **SETTINGS | (settings or {}))
