"""Muon for the convolutions, which learns more than Adam from few steps, and Adam for the rest.

PyTorch's own Muon iterates in bfloat16, which takes 42 times as long on Zen 3 (`benchmarks/training.py`).
"""

from concurrent.futures import Executor
from typing import Any

import torch
from torch import Tensor

from tiledet.training.architecture import TorchModel

# The size of a step, as a share of the size of the weights. Small steps keep what ImageNet taught.
RATES = {"layer2": 0.0025, "layer3": 0.0025, "layer4": 0.004}
NEW_LAYER_RATE = 0.008  # the pyramid and heads began as noise, and have nothing to keep
ADAM_RATE = 0.003  # for biases, batch norms and outputs, which are few and must move far
MOMENTUM = 0.9  # ten steps of these small batches make a steady direction


def _orthogonalise(matrix: Tensor) -> Tensor:
    """`matrix` with its singular values made equal, bar the least. On a CPU, eigh beats iterating."""
    values, vectors = torch.linalg.eigh(matrix @ matrix.T)
    return (vectors * (values.relu() + 1e-3 * values.mean() + 1e-20).rsqrt()) @ vectors.T @ matrix


class Optimizer:
    def __init__(self, model: TorchModel) -> None:
        self.filters = {name: conv.weight for name, conv in model.convs.items() if conv.norm is not None}
        self.momenta: dict[str, Tensor] = {
            name: torch.zeros_like(weight) for name, weight in self.filters.items()
        }
        taken = set(self.filters.values())
        rest = [weight for weight in model.parameters() if weight.requires_grad and weight not in taken]
        self.adam = torch.optim.Adam(rest, betas=(MOMENTUM, 0.99))

    def step(self, pace: float, pool: Executor) -> None:
        """`pace` scales every learning rate."""
        self.adam.param_groups[0]["lr"] = ADAM_RATE * pace
        self.adam.step()
        list(pool.map(lambda name: self._step_filters(name, pace), self.filters))

    @torch.no_grad()
    def _step_filters(self, name: str, pace: float) -> None:
        weight = self.filters[name]
        assert weight.grad is not None
        momentum = self.momenta[name].lerp_(weight.grad, 1 - MOMENTUM)
        update = _orthogonalise(weight.grad.lerp(momentum, MOMENTUM).flatten(1)).view_as(weight)
        length, rate = weight.norm(), RATES.get(name.split(".")[0], NEW_LAYER_RATE)
        weight.sub_(update, alpha=float(pace * rate * length / (update.norm() + 1e-12)))
        weight.mul_(length / weight.norm())  # in place of weight decay

    def state_dict(self) -> dict[str, Any]:
        return {"momenta": self.momenta, "adam": self.adam.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.momenta = state["momenta"]
        self.adam.load_state_dict(state["adam"])
