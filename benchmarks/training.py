"""Training's own convolution and optimiser, beside PyTorch's, on one thread.

python -m benchmarks.training
"""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.common import seconds
from tiledet.training.architecture import TorchModel, decode_cells
from tiledet.training.optimizer import Optimizer

ROUNDS = 7


def compare(name, ours, theirs):
    times_s = [[seconds(ours), seconds(theirs)] for _ in range(ROUNDS)]
    ours_s, theirs_s = np.median(times_s, axis=0)
    print(f"{name}: {ours_s:.2f} s against PyTorch's {theirs_s:.2f} s, {theirs_s / ours_s:.2f}x")


if __name__ == "__main__":
    torch.set_num_threads(1)
    model, sheets = TorchModel(3), torch.randint(256, (8, 256, 256, 3), dtype=torch.uint8)

    def find_gradients():
        boxes, logits, _ = decode_cells(model(sheets))
        (boxes.mean() + logits.mean()).backward()

    compare(
        "A batch's gradients",
        find_gradients,
        patch("tiledet.training.architecture.is_faster", lambda *_: False)(find_gradients),
    )
    optimizer = Optimizer(model)
    matrices = [weight.detach().flatten(1).clone() for weight in optimizer.filters.values()]
    for matrix in matrices:  # PyTorch's Muon takes no convolution's four dimensions
        matrix.grad = torch.randn_like(matrix)
    with ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        compare("Muon's step", lambda: optimizer.step(1, pool), torch.optim.Muon(matrices).step)
