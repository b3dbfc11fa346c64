"""The training loop. Each step depends only on the seed and its number, so a resumed run is the same run."""

import copy
import logging
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tiledet.detector import Detector
from tiledet.evaluation.run import Progress
from tiledet.training.architecture import SIZE_PX, TorchModel, decode_cells
from tiledet.training.checkpoint import save_checkpoint
from tiledet.training.export import export
from tiledet.training.loss import measure_loss
from tiledet.training.mining import LEAST_SCORE, mine_false_boxes
from tiledet.training.optimizer import Optimizer
from tiledet.training.sheets import Sampler

WARM_UP_STEPS = 60  # until the optimiser's averages mean something
SAVE_EVERY_STEPS = 25  # a save takes a tenth of a step, and a stop loses under a minute
LOG_EVERY_STEPS = 100
AVERAGE_STEPS = 250  # the model is the mean of about this many steps, which scores better than the last one
MINE_EVERY_STEPS = 150  # often enough that mistakes it has mended give way to new ones
# Almost twice as fast as float32 on a CPU that has the instructions, and far slower on one that does not.
HAS_BFLOAT16 = torch.cpu.get_capabilities().get("avx512_bf16", False)

log = logging.getLogger(__name__)


class Trainer:
    """`rate` scales every learning rate. `settings` are what a run must share with its checkpoint."""

    def __init__(self, model: TorchModel, sampler: Sampler, rate: float, settings: dict[str, Any]) -> None:
        self.model, self.sampler, self.rate, self.settings, self.step = model, sampler, rate, settings, 0
        self.average = copy.deepcopy(model).eval()
        self.optimizer = Optimizer(model.train())

    def resume(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["network"])
        self.average.load_state_dict(state["average"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.step, self.rate = state["step"], state["rate"]
        self.sampler.false_boxes = state["false_boxes"].numpy()

    def run(
        self, steps: int, decay_steps: int, workers: int, checkpoint: Path, progress: Progress | None
    ) -> None:
        """Train at the full rate, then down to nothing over the last `decay_steps`."""
        # Each worker is a thread with a batch of its own, which wastes less than splitting every operation.
        # Replicas share the weights but not the running statistics, which threads would race to update.
        shared = {id(weight): weight for weight in self.model.parameters()}
        replicas = [self.model, *(copy.deepcopy(self.model, dict(shared)) for _ in range(workers - 1))]
        losses, started = [], time.monotonic()
        with ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            while self.step < steps:
                if self.step % MINE_EVERY_STEPS == WARM_UP_STEPS:
                    self._mine()
                pace = min((self.step + 1) / WARM_UP_STEPS, 1, (steps - self.step) / decay_steps)
                losses.append(self._take_step(self.rate * pace, replicas, pool))
                if self.step % SAVE_EVERY_STEPS == 0 or self.step == steps:
                    self._save(checkpoint)
                if self.step % LOG_EVERY_STEPS == 0 or self.step == steps:
                    step_s = (time.monotonic() - started) / len(losses)
                    text = "Step %d of %d: score loss %.3f, box loss %.3f, %.2f s a step"
                    log.info(text, self.step, steps, *torch.stack(losses).mean(0), step_s)
                    losses, started = [], time.monotonic()
                if progress:
                    progress("Training", self.step, steps)

    def _take_step(self, pace: float, replicas: Sequence[TorchModel], pool: Executor) -> Tensor:
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        outcomes = pool.map(partial(self._find_gradients, weights), replicas, range(len(replicas)))
        losses, gradients = zip(*outcomes, strict=True)
        for weight, *parts in zip(weights, *gradients, strict=True):
            weight.grad = sum(parts[1:], parts[0]).contiguous()
        self.optimizer.step(pace, pool)
        self.step += 1
        share = max(1 / AVERAGE_STEPS, 10 / (self.step + 9))  # a short run averages its last tenth
        for mean, value in zip(
            self.average.state_dict().values(), self.model.state_dict().values(), strict=True
        ):
            if mean.is_floating_point():
                mean.lerp_(value, share)
        return torch.stack(losses).mean(0)

    def _find_gradients(
        self, weights: Sequence[Tensor], replica: TorchModel, worker: int
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        # Small sheets hold as many objects for less work; full-sized ones teach the largest objects.
        count, size_px = (5, SIZE_PX) if self.step % 4 == 3 else (8, 256)
        images, sheets = self.sampler.make_batch(
            [self.settings["seed"], self.step + 1, worker], count, size_px
        )
        with torch.autocast("cpu", torch.bfloat16, enabled=HAS_BFLOAT16):
            outputs = replica(images)
        losses = measure_loss(*decode_cells(outputs), sheets)
        return losses.detach(), torch.autograd.grad(losses.sum(), weights)

    def _mine(self) -> None:
        sampler, rng = self.sampler, np.random.default_rng([self.settings["seed"], self.step])
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.tflite")
            path.write_bytes(export(self.average, None, self.settings["classes"]))
            with Detector(path, device="cpu", threshold=LEAST_SCORE) as detector:
                sampler.false_boxes = mine_false_boxes(detector, sampler.pictures, sampler.false_boxes, rng)

    def _save(self, checkpoint: Path) -> None:
        state = {
            "step": self.step,
            "settings": self.settings,
            "rate": self.rate,
            "network": self.model.state_dict(),
            "average": self.average.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "false_boxes": torch.from_numpy(self.sampler.false_boxes),
        }
        save_checkpoint(checkpoint, state)
