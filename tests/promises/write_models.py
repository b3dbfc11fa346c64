"""Write two tiny models with release 0.1.0's own exporter and graph builder, from its checkout.

The weights of `trained.tflite` are fixed so that it finds red squares; those of `plain.tflite` are noise.
"""

import sys
from pathlib import Path

import network
import torch
from export import export
from quantise import measure

from tests.toolkit.builder import yolov5

folder = Path(sys.argv[1])
Layer = network.Layer
network.layers = lambda classes: [
    Layer("pack", "image", 8, 2, 2),
    Layer("conv1_8", "pack", 8, 4, 4),
    Layer("conv1_16", "conv1_8", 8, 2, 2),
    *(
        Layer(f"{name}_{stride}", f"conv1_{stride}", channels, 1, op="output", relu=False)
        for stride in (16, 8)
        for name, channels in (("boxes", 4), ("scores", classes))
    ),
]
tiny = network.Network(2).eval().requires_grad_(False)
for name, conv in tiny.convs.items():
    conv.gain = 1
    conv.weight.zero_()
    conv.bias.fill_({"boxes": 0.5, "scores": -6}.get(name.split("_")[0], 0))
    if name.startswith(("pack", "conv1")):  # channel 0 is the mean redness
        conv.weight[0, 0] = 1 / conv.layer.kernel**2
tiny.convs["pack"].weight[0, 1] = -1 / 4
tiny.convs["scores_16"].weight[1, 0] = 12
torch.manual_seed(0)
images = torch.randint(0, 256, (4, 64, 64, 3), dtype=torch.uint8)
images[0] = torch.tensor([255, 0, 0])
(folder / "trained.tflite").write_bytes(export(tiny, measure(tiny, [images]), ["Möwe", "parcel"], 64))

builder, output = yolov5(2)
builder.save(folder, output).rename(folder / "plain.tflite")
