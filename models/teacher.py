"""The large detector that labels photographs for the built-in model, and checks those that have labels."""

import re
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
import torch
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.torch import load_file

from tiledet.devices.interpreter import import_without_telemetry
from tiledet.frames import Image
from tiledet.training.imagenet import IMAGENET_MEAN, IMAGENET_STD

TEACHER = "facebook/detr-resnet-50"  # Apache-2.0
# Its COCO ids of person, vehicle and animal. Aeroplanes are background, as in the labelled sets.
COCO_IDS = ([1], [2, 3, 4, 6, 7, 8, 9], list(range(16, 26)))
LEAST_SCORE = 0.1  # of the boxes that are kept, so that other thresholds need no new labelling
STRIDE_PX = 32  # of its backbone

openvino = import_without_telemetry("openvino")


class Teacher:
    """Runs on one core, so give each thread its own."""

    def __init__(self, path: Path) -> None:
        options = {"INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}  # or all take the first core
        self._run = openvino.compile_model(path, "CPU", options)

    def label(self, bgr: Image, side_px: int) -> NDArray[np.float32]:
        """Rows of x1, y1, x2, y2, class and score, from a look at `bgr` with this long side."""
        logits, xywh = (output[0] for output in self._run(_prepare(bgr, side_px)).to_tuple()[:2])
        chances = torch.from_numpy(logits).softmax(1).numpy()
        # It may be unsure whether a fox is a cat or a dog, and still sure of an animal.
        scores = np.column_stack([chances[:, ids].sum(1) for ids in COCO_IDS])
        corners = np.hstack([xywh[:, :2] - xywh[:, 2:] / 2, xywh[:, :2] + xywh[:, 2:] / 2]).clip(0, 1)
        rows = np.column_stack([corners * np.tile(bgr.shape[1::-1], 2), scores.argmax(1), scores.max(1)])
        return rows[rows[:, 5] >= LEAST_SCORE].astype(np.float32)


def save_teacher(path: Path, samples: Iterable[Image]) -> None:
    """With its backbone in int8, calibrated on `samples`, which takes 0.6 of the time."""
    nncf = import_without_telemetry("nncf")
    inputs = [_prepare(bgr, 512) for bgr in samples]
    graph = openvino.convert_model(_load(), example_input=torch.from_numpy(inputs[0]), input=[1, 3, -1, -1])
    graph = nncf.quantize(
        graph,
        nncf.Dataset(inputs),
        subset_size=len(inputs),
        preset=nncf.QuantizationPreset.MIXED,
        ignored_scope=nncf.IgnoredScope(types=["MatMul", "MVN"], patterns=[r".*detr\.model\.(en|de)coder.*"]),
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE),
    )
    openvino.save_model(graph, path, compress_to_fp16=False)


def _prepare(bgr: Image, side_px: int) -> NDArray[np.float32]:
    zoom = side_px / max(bgr.shape[:2])
    size_wh = [max(round(side * zoom / STRIDE_PX), 1) * STRIDE_PX for side in bgr.shape[1::-1]]
    rgb = cv2.resize(bgr, size_wh, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC)[..., ::-1]
    scaled = (rgb.transpose(2, 0, 1)[None] / np.float32(255) - IMAGENET_MEAN.numpy()) / IMAGENET_STD.numpy()
    return np.ascontiguousarray(scaled)


def _load() -> torch.nn.Module:
    """On Transformers' own ResNet: the published one needs torchvision, and so a CUDA build of PyTorch."""
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    config = DetrConfig.from_pretrained(TEACHER)
    config.backbone_config = ResNetConfig(out_features=["stage4"])
    saved = load_file(hf_hub_download(TEACHER, "model.safetensors"))
    weights = {_rename(name): value for name, value in saved.items() if "num_batches" not in name}
    return _Outputs(DetrForObjectDetection.from_pretrained(None, config=config, state_dict=weights)).eval()


def _rename(name: str) -> str:
    name = name.replace("conv_encoder.model", "model")
    name = re.sub(r"model\.(conv|bn)1", r"model.embedder.embedder.\1", name)
    name = re.sub(r"layer(\d)\.(\d)", lambda n: f"encoder.stages.{int(n[1]) - 1}.layers.{n[2]}", name)
    name = re.sub(r"\.(conv|bn)(\d)", lambda n: f".layer.{int(n[2]) - 1}.{n[1]}", name)
    name = name.replace("downsample.0", "shortcut.conv").replace("downsample.1", "shortcut.bn")
    return name.replace(".conv.", ".convolution.").replace(".bn.", ".normalization.")


class _Outputs(torch.nn.Module):
    """Tracing takes tensors alone."""

    def __init__(self, detr: torch.nn.Module) -> None:
        super().__init__()
        self.detr = detr

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        outputs = self.detr(pixels)
        return outputs.logits, outputs.pred_boxes
