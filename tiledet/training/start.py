"""Start from an int8 model that `export` wrote, by turning its weights back into floats."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from tiledet.errors import ModelError
from tiledet.labels import fold_name, group_of
from tiledet.model.loading import load_model
from tiledet.toolkit.graph.reader import read_network
from tiledet.training.architecture import TorchModel


class SavedModel(NamedTuple):
    names: tuple[str, ...]
    constants: dict[str, Tensor]


def read_saved_model(path: Path) -> SavedModel:
    names = load_model(path).names
    constants = {
        tensor.name: torch.tensor(tensor.real(tensor.values()), dtype=torch.float32)
        for op in read_network(path).ops
        if op.kind == "CONV_2D"
        for tensor in op.inputs[1:]
        if tensor.name.endswith(("/weight", "/bias"))
    }
    for name, conv in TorchModel(len(names)).convs.items():
        if constants.get(f"{name}/weight", torch.empty(0)).shape != conv.weight.permute(0, 2, 3, 1).shape:
            raise ModelError(
                f"Cannot start from {path}: it is another kind of network, or compiled. Give --start "
                "builtin, imagenet, or a model that `tiledet train` wrote."
            )
    return SavedModel(names, constants)


@torch.no_grad()
def load_saved_model(model: TorchModel, names: Sequence[str], saved: SavedModel, images: Tensor) -> None:
    """`images` are some dozens of training sheets, from which the batch norms take their statistics."""
    mix = _mix_classes(names, saved.names)
    hooks = []
    for name, conv in model.convs.items():
        weight, bias = saved.constants[f"{name}/weight"].permute(0, 3, 1, 2), saved.constants[f"{name}/bias"]
        if name.startswith("scores"):
            weight, bias = torch.tensordot(mix, weight, 1), mix @ bias
        hooks.append(
            conv.register_forward_pre_hook(lambda conv, x, w=weight, b=bias: conv.assign(x[0], w, b))
        )
    model.eval()(images)  # each layer is set as its input arrives
    for hook in hooks:
        hook.remove()


def _mix_classes(names: Sequence[str], saved_names: Sequence[str]) -> Tensor:
    """Each class starts as the saved one of its name or group. A new one starts as their mean: any object."""
    saved = [fold_name(name) for name in saved_names]
    mix = torch.full((len(names), len(saved)), 1 / len(saved))
    for row, name in enumerate(names):
        if like := next((key for key in (fold_name(name), group_of(name)) if key in saved), None):
            mix[row] = torch.eye(len(saved))[saved.index(like)]
    return mix
