"""Run a model before and after its repairs, in a child process, and measure how well the two agree.

`model.sample` judges two engines on one file, which may differ only by rounding. A repair changes the
arithmetic, so here the limits follow the model's own sensitivity, and boxes that 8 bits have moved match.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledet.boxes import Boxes, iou
from tiledet.devices.interpreter import interpreter_module
from tiledet.errors import ModelError
from tiledet.frames import Image
from tiledet.model.graph import Tensor
from tiledet.model.loading import Model, load_model
from tiledet.model.sample import FAINT, SAME_IOU, SURE
from tiledet.model.tflite_file import read_graph
from tiledet.sources.pictures.images import read_image
from tiledet.tiling.sheets import compose, letterbox, locate
from tiledet.toolkit.child import answer_parent, ask_child
from tiledet.toolkit.graph.soundness import require

MADE_UP_PICTURES = 4  # each gives thousands of values to compare, so few are needed

# Of an output's spread. LEAKY_RELU rewritten as PRELU differs only in rounding, yet a deep network makes 28%
# of that. A wrong repair gives unrelated values, which differ by 100% or more.
_ERROR_ALLOWED, _ERROR_NEVER_ALLOWED = 0.1, 0.4
_OWN_ERROR_MARGIN = 1.5  # a repair may round a little worse than the interpreter's other kernels do
_SHARE_LOST_ALLOWED = 0.1  # rounding alone moves some scores across any bound
_SAME_EDGES = 0.02  # of the input. Tiny boxes match by their edges, since one 8-bit step ruins their overlap
_TIED_IOU, _TIED_SCORES = 0.7, 0.02  # the same box, with scores a few 8-bit steps apart
_TIMEOUT_S, _TIMEOUT_S_A_PICTURE = 120, 20  # a picture takes up to eight inferences, two on slow kernels


@dataclass(frozen=True)
class Trial:
    old: str
    reference: str  # the old graph, ending at the tensors that are the new one's outputs
    new: str
    pictures: list[str]
    anchors: str | None = None  # for the old file; the new one carries them
    labels: list[str] | None = None


@dataclass
class Agreement:
    inputs: int = 0
    error: float = 0.0  # of the worst output: the root mean square difference, as a share of its spread
    own_error: float = 0.0  # the same, between the old file on the interpreter's two sets of kernels
    objects: int = 0  # that either file is sure of
    found_by_both: int = 0
    overlaps: list[float] = field(default_factory=list)
    score_shifts: list[float] = field(default_factory=list)
    old_refusal: str | None = None  # why tiledet cannot detect with that file
    new_refusal: str | None = None

    @property
    def error_limit(self) -> float:
        """A deep int8 network amplifies any change in rounding, some to a fifth of their output's spread."""
        return min(max(_ERROR_ALLOWED, _OWN_ERROR_MARGIN * self.own_error), _ERROR_NEVER_ALLOWED)

    @property
    def good(self) -> bool:
        lost_its_decoder = self.new_refusal and not self.old_refusal
        may_lose = (math.ceil if self.error else math.floor)(_SHARE_LOST_ALLOWED * self.objects)
        same_objects = self.objects - self.found_by_both <= may_lose
        return self.error <= self.error_limit and same_objects and not lost_its_decoder


def compare_safely(trial: Trial) -> Agreement | None:
    """`compare`, in a child process. None if the interpreter cannot run the files."""
    answer = ask_child(__name__, asdict(trial), _TIMEOUT_S + _TIMEOUT_S_A_PICTURE * len(trial.pictures))
    return Agreement(**answer) if answer else None


def compare(trial: Trial) -> Agreement:
    agreement = Agreement()
    old_model, agreement.old_refusal = _try_loading(trial.old, trial.labels, trial.anchors)
    new_model, agreement.new_refusal = _try_loading(trial.new, None, None)
    reference, new = _Runner(trial.reference), _Runner(trial.new)
    other_kernels = _Runner(trial.reference, delegated=False)
    old = _Runner(trial.old) if old_model and new_model else None
    errors, own_errors = [], []
    for inputs in _inputs(new.inputs, new_model, trial.pictures):
        outputs = new.run(inputs)
        old_inputs = list(map(_convert_input, inputs, new.inputs, reference.inputs))
        expected = reference.real(reference.run(old_inputs))
        errors.append(_squares(new.real(outputs), expected))
        if errors[-1][:, 0].any():
            own_errors.append(_squares(reference.real(other_kernels.run(old_inputs)), expected))
        if old and old_model and new_model and not (agreement.old_refusal or agreement.new_refusal):
            before, agreement.old_refusal = _try_decoding(old_model, old.run(old_inputs))
            after, agreement.new_refusal = _try_decoding(new_model, outputs)
            if not (agreement.old_refusal or agreement.new_refusal):
                _match(agreement, before, after, new_model.size_wh)
    agreement.inputs, agreement.error, agreement.own_error = len(errors), _worst(errors), _worst(own_errors)
    return agreement


def _squares(found: Sequence[NDArray[Any]], expected: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """For each output, the mean square of its difference and of its own spread."""
    return np.array([(np.square(a - b).mean(), b.var()) for a, b in zip(found, expected, strict=True)], float)


def _worst(squares: Sequence[NDArray[Any]]) -> float:
    if not squares:
        return 0.0
    difference, spread = np.sum(squares, 0).T
    return float(np.sqrt(difference / spread.clip(1e-12)).max())


class _Runner:
    """Unlike the library's, this can use the plain kernels, and trusts no size in the file."""

    def __init__(self, path: str, delegated: bool = True) -> None:
        graph, runtime = read_graph(Path(path)), interpreter_module()
        kernels = runtime.OpResolverType["AUTO" if delegated else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"]
        self.inputs, self.outputs = graph.inputs, graph.outputs
        self._interpreter = runtime.Interpreter(path, num_threads=1, experimental_op_resolver_type=kernels)
        self._interpreter.allocate_tensors()
        for tensor, details in zip(self.outputs, self._interpreter.get_output_details(), strict=True):
            # A damaged size shows here, before any memory is filled for it.
            require(
                math.prod(details["shape"].tolist()) <= max(math.prod(tensor.shape), 2**20), "wrong shapes"
            )

    def real(self, outputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        return [tensor.real(values) for tensor, values in zip(self.outputs, outputs, strict=True)]

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        for details, values in zip(self._interpreter.get_input_details(), inputs, strict=True):
            self._interpreter.set_tensor(details["index"], values)
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(out["index"]) for out in self._interpreter.get_output_details()]


def _try_loading(path: str, labels: list[str] | None, anchors: str | None) -> tuple[Model | None, str | None]:
    try:
        return load_model(path, labels, anchors), None
    except ModelError as refusal:
        return None, _without_path(refusal, path)


def _without_path(refusal: ModelError, path: str | Path) -> str:
    """The files of a trial are temporary, so their names would tell the user nothing."""
    return str(refusal).replace(str(path), f"the {Path(path).stem} file")


def _try_decoding(model: Model, outputs: Sequence[NDArray[Any]]) -> tuple[Boxes, str | None]:
    try:
        return model.decode(outputs, FAINT), None
    except ModelError as refusal:
        return Boxes.empty(), _without_path(refusal, model.path)


def _convert_input(values: NDArray[Any], new: Tensor, old: Tensor) -> NDArray[Any]:
    """The new file's input as the old one takes it: in float or channels-first, if it had such a wrapper."""
    if old.shape != new.shape:
        values = values.transpose(0, 3, 1, 2)
    return np.ascontiguousarray(values if old.dtype == new.dtype else new.real(values), old.dtype)


def _inputs(
    tensors: Sequence[Tensor], model: Model | None, pictures: Sequence[str]
) -> Iterator[list[NDArray[Any]]]:
    """The inputs of each run: pictures if the model takes one, else noise."""
    random = np.random.default_rng(0)
    match [tensor.shape for tensor in tensors]:
        case _ if model:
            yield from ([model.encode(sheet)] for sheet in _sheets(pictures, model.size_wh))
        case [(1, height, width, (1 | 3) as depth)]:
            for sheet in _sheets(pictures, (width, height)):
                yield [_spread(sheet[None, :, :, : -depth - 1 : -1] / 255, tensors[0])]
        case _:
            for _ in range(MADE_UP_PICTURES):
                yield [_spread(random.random(tensor.shape), tensor) for tensor in tensors]


def _spread(shares: NDArray[Any], tensor: Tensor) -> NDArray[Any]:
    """Values from 0 to 1, over the whole range of an 8-bit tensor."""
    if tensor.dtype.itemsize == 1 and tensor.dtype.kind in "iu":
        shares = np.rint(shares * 255) + np.iinfo(tensor.dtype).min
    return shares.astype(tensor.dtype)


def _sheets(pictures: Sequence[str], size_wh: tuple[int, int]) -> Iterator[Image]:
    """Each picture whole and, if it is large, its middle at full size, where the small objects show."""
    for image in map(read_image, pictures) if pictures else _made_up(size_wh):
        height, width = image.shape[:2]
        scale = min(size_wh[0] / width, size_wh[1] / height)
        yield compose(image, letterbox((0, 0, width, height), scale, size_wh), size_wh)
        left, top = (width - size_wh[0]) // 2, (height - size_wh[1]) // 2
        if scale < 0.5 and min(left, top) >= 0:
            yield image[top : top + size_wh[1], left : left + size_wh[0]].copy()


def _made_up(size_wh: tuple[int, int]) -> Iterator[Image]:
    """Blotches at every scale, which excite a network as a photograph does and plain noise does not."""
    random = np.random.default_rng(0)
    for _ in range(MADE_UP_PICTURES):
        layers = [
            cv2.resize(random.normal(0, 1, (side, side, 3)), size_wh) / side**0.25 for side in (3, 9, 27, 81)
        ]
        yield (128 + 80 * np.sum(layers, 0)).clip(0, 255).astype(np.uint8)


def _match(agreement: Agreement, old: Boxes, new: Boxes, size_wh: tuple[int, int]) -> None:
    """Look up each file's sure objects among the other's boxes. One that both are sure of counts once."""
    whole = letterbox((0, 0, *size_wh), 1, size_wh)
    for mine, theirs in ((old, new), (new, old)):
        sure = locate(mine[mine.scores >= SURE], whole).boxes
        theirs_xyxy = theirs.xyxy.clip(0, size_wh * 2)
        for box, score, class_id in zip(sure.xyxy, sure.scores, sure.class_ids, strict=True):
            overlaps = iou(box, theirs_xyxy)
            close = np.abs(theirs_xyxy - box).max(1) <= _SAME_EDGES * max(size_wh)
            # Decoding in 8 bits makes ties between classes, which then go to the first.
            tied = (overlaps >= _TIED_IOU) & (np.abs(theirs.scores - score) <= _TIED_SCORES)
            same = np.flatnonzero(((overlaps >= SAME_IOU) | close) & (theirs.class_ids == class_id) | tied)
            best = same[theirs.scores[same].argmax()] if len(same) else None
            if mine is new and best is not None and theirs.scores[best] >= SURE:
                continue
            agreement.objects += 1
            if best is not None:
                agreement.found_by_both += 1
                agreement.overlaps.append(float(overlaps[same].max()))
                agreement.score_shifts.append(float(abs(theirs.scores[best] - score)))


if __name__ == "__main__":
    answer_parent(lambda **trial: asdict(compare(Trial(**trial))))
