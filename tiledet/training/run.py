"""From labelled pictures to a calibrated int8 model and its figures."""

import logging
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from tiledet.datasets import Dataset, read_dataset
from tiledet.errors import SettingError
from tiledet.evaluation import Evaluation, evaluate
from tiledet.evaluation.run import Progress
from tiledet.files import check_writable
from tiledet.model.catalogue import BUILTIN, BUILTIN_NAME
from tiledet.settings import THRESHOLD, check_count
from tiledet.toolkit.graph.writer import save
from tiledet.training.architecture import SIZE_PX, STRIDES, TorchModel
from tiledet.training.checkpoint import BY_RECORDING, count_split_by_name, read_checkpoint
from tiledet.training.export import export
from tiledet.training.imagenet import load_imagenet
from tiledet.training.pictures import choose_classes, decode_pictures, split_by_name, split_dataset
from tiledet.training.quantise import measure_statistics
from tiledet.training.sheets import Sampler
from tiledet.training.start import load_saved_model, read_saved_model
from tiledet.training.trainer import Trainer

IMAGENET = "imagenet"
QUANTISATION_BATCHES = 12  # of 8 sheets: several times as many patches as the widest layer has inputs
LEAST_OBJECTS_TO_CALIBRATE = 30  # with fewer, a class's best threshold is mostly chance

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    start: str | os.PathLike[str]
    steps: int
    decay_steps: int | None
    workers: int
    seed: int
    fine_tuning_rate: float = 0.5  # of the rate for new layers, so that a model keeps more of what it knows

    def __post_init__(self) -> None:
        check_count("number of steps", self.steps)
        check_count("number of decay steps", self.decay_steps)
        check_count("number of workers", self.workers)
        if not (isinstance(self.seed, int) and 0 <= self.seed < 2**63):
            raise SettingError(f"The seed must be a whole number, 0 or more, not {self.seed!r}.")


def train(
    annotations: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    images: str | os.PathLike[str] | None = None,
    classes: Sequence[str] | None = None,
    start: str | os.PathLike[str] = BUILTIN_NAME,
    steps: int = 800,
    decay_steps: int | None = None,
    hold_out: float | None = None,
    night: bool = False,
    learn_crowds: bool = False,
    workers: int = 2,
    seed: int = 0,
    progress: Progress | None = None,
) -> Evaluation:
    """Train a model, write it to `output`, and return its figures on the held-out pictures.

    The same call carries on from the checkpoint that is kept beside `output`.

    Args:
        annotations: A COCO file, a `data.yaml`, or a folder of YOLO or VOC files.
        images: The pictures' folder, where they do not lie as the format's tools leave them.
        classes: The classes or supercategories to learn. By default, every class that has objects.
        start: `"builtin"`, `"imagenet"`, or a model that this function wrote.
        decay_steps: The last steps, over which the learning rate falls to nothing. By default, half.
        hold_out: The share of pictures kept back. By default, those of a `data.yaml`'s `val`, or a tenth.
        night: Whether to show some pictures as night, infrared and thermal cameras would.
        learn_crowds: Whether to learn `iscrowd` and `difficult` boxes as objects instead of ignoring them.
        workers: Threads. Each adds 5 to 8 sheets to a step.
        progress: Called with a stage's name, how much of it is done, and its total.
    """
    recipe = Recipe(start=start, steps=steps, decay_steps=decay_steps, workers=workers, seed=seed)
    names = [classes] if isinstance(classes, str) else classes
    dataset = choose_classes(read_dataset(annotations, images), names, learn_crowds)
    trained = count_split_by_name(Path(output).parent / f"{Path(output).stem}.pt")
    training, held_out = (
        split_by_name(dataset, hold_out, trained) if trained else split_dataset(dataset, hold_out)
    )
    run = Run(Path(output), recipe, training, held_out, progress)
    run.settings[BY_RECORDING] = not trained
    sampler = Sampler(decode_pictures(training, run.output.parent, progress), dataset.names, night)
    return run.complete(sampler)


class Run:
    """Making one checks all that can be checked before the long work starts."""

    def __init__(
        self, output: Path, recipe: Recipe, training: Dataset, held_out: Dataset, progress: Progress | None
    ) -> None:
        if output.suffix != ".tflite":
            raise SettingError(
                f"The model's name must end in .tflite, as in {output.stem or 'model'}.tflite."
            )
        self.output, self.recipe, self.held_out, self.progress = output, recipe, held_out, progress
        self.checkpoint, self.names = output.with_suffix(".pt"), training.names
        self.settings = {"classes": list(self.names), "pictures": len(training.pictures), "seed": recipe.seed}
        self.state = read_checkpoint(self.checkpoint, self.settings)
        start = BUILTIN if recipe.start == BUILTIN_NAME else Path(recipe.start)
        self.saved = None if self.state or recipe.start == IMAGENET else read_saved_model(start)
        check_writable(output, is_folder=False)
        output.parent.mkdir(parents=True, exist_ok=True)
        for picture in held_out.pictures:
            picture.read()  # a bad one must not wait to be found until the training is over
        log.info("%d pictures to train on, %d held out", len(training.pictures), len(held_out.pictures))

    def complete(self, sampler: Sampler) -> Evaluation:
        steps, decay_steps = self.recipe.steps, self.recipe.decay_steps or (self.recipe.steps + 1) // 2
        with _isolate_torch(self.recipe.seed):
            trainer = self._start(sampler)
            trainer.run(steps, decay_steps, self.recipe.workers, self.checkpoint, self.progress)
            self._write_model(trainer.average, sampler)
        return evaluate(self.held_out, model=self.output, device="cpu", progress=self.progress)

    def _start(self, sampler: Sampler) -> Trainer:
        model, seed = TorchModel(len(self.names)), self.recipe.seed
        if self.saved:
            load_saved_model(model, self.names, self.saved, sampler.make_batch([seed], 48, 256)[0])
        elif not self.state:
            log.info("Fitting the backbone to ImageNet's ResNet-18")
            load_imagenet(model, sampler.make_batch([seed], 192, 256)[0])
        trainer = Trainer(model, sampler, self.recipe.fine_tuning_rate if self.saved else 1, self.settings)
        if self.state:
            trainer.resume(self.state)
            log.info("Resuming %s from step %d", self.checkpoint, trainer.step)
        return trainer

    def _write_model(self, model: TorchModel, sampler: Sampler) -> None:
        """Quantise, and shift each class's scores so that its best threshold is tiledet's default."""
        log.info("Quantising, and calibrating the scores on the held-out pictures")
        seeds = ([self.recipe.seed, 0, 1 + index] for index in range(QUANTISATION_BATCHES))
        statistics = measure_statistics(model, (sampler.make_batch(seed, 8, SIZE_PX)[0] for seed in seeds))
        with tempfile.TemporaryDirectory() as folder:
            trial = Path(folder, "model.tflite")
            trial.write_bytes(export(model, statistics, self.names))
            figures = evaluate(
                self.held_out, model=trial, device="cpu", whole_frame=False, progress=self.progress
            )
        shifts = torch.tensor([choose_shift(figures, name) for name in self.names])
        for stride in STRIDES:
            model.convs[f"scores_{stride}"].bias.data += shifts
        save(self.output.with_suffix(".float.tflite"), export(model, None, self.names))
        save(self.output, export(model, statistics, self.names))


def choose_shift(evaluation: Evaluation, name: str) -> float:
    """What to add to the logits of a class."""
    own = evaluation.classes[name]
    best = (own if own.objects >= LEAST_OBJECTS_TO_CALIBRATE else evaluation).best_threshold or THRESHOLD
    best = min(max(best, 0.1), 0.7)  # beyond these, the model has learned too little for a shift to mend
    log.info("Moving the best threshold of %s from %.2f to %.2f", name, best, THRESHOLD)
    return math.log(THRESHOLD / (1 - THRESHOLD)) - math.log(best / (1 - best))


@contextmanager
def _isolate_torch(seed: int) -> Iterator[None]:
    """Seed PyTorch and keep it to one thread, and leave both as the caller had them."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)
