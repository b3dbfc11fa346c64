"""Start the model from ImageNet's ResNet-18, which is too slow to use whole.

Each narrowed layer keeps the channels that best explain the rest, and the convolution after it is refitted
by least squares to give what the whole ResNet gives on some training crops.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from tiledet.errors import DownloadError, SettingError
from tiledet.training.architecture import Conv, TorchModel

BACKBONE = "timm/resnet18.a1_in1k"
IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225])[:, None, None]
MOST_SAMPLES = 50_000  # some twenty for each unknown of the widest layer


def _fold(saved: dict[str, Tensor], name: str) -> tuple[Tensor, Tensor]:
    norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
    scale = saved[f"{norm}.weight"] / (saved[f"{norm}.running_var"] + 1e-5).sqrt()
    bias = saved[f"{norm}.bias"] - saved[f"{norm}.running_mean"] * scale
    return saved[f"{name}.weight"] * scale[:, None, None, None], bias


def _flatten_pixels(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).flatten(0, 2)


def _assign(conv: Conv, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Make `conv` this convolution, and return its output for `x`."""
    conv.assign(x, weight, bias)
    return conv(x)


def _choose_channels(x: Tensor, reader: Tensor, count: int) -> list[int]:
    """Greedily, the channels from which most of what the convolution `reader` takes in can be predicted."""
    if count == x.shape[1]:
        return list(range(count))
    unexplained = torch.cov(_flatten_pixels(x).T).double()
    uses = reader.transpose(0, 1).flatten(1).double()
    importance, chosen = uses @ uses.T, []
    for _ in range(count):
        gains = ((importance @ unexplained) * unexplained).sum(0) / (unexplained.diag() + 1e-3)
        chosen.append(best := int(gains.argmax()))
        unexplained = (
            unexplained - torch.outer(unexplained[best], unexplained[best]) / unexplained[best, best]
        )
    return chosen


def _fit_convolution(x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The 3x3 convolution of `x` that comes nearest to `target`."""
    count, channels, height, width = x.shape
    picked = torch.randperm(count * height * width)[:MOST_SAMPLES]
    where = torch.unravel_index(picked, (count, height, width))
    patches = (
        F.pad(x, (1, 1, 1, 1)).unfold(2, 3, 1).unfold(3, 3, 1).permute(0, 2, 3, 1, 4, 5)[where].flatten(1)
    )
    wanted, mean = _flatten_pixels(target)[picked], patches.mean(0)
    patches -= mean
    gram = patches.T @ patches
    ridge = 0.03 * gram.diag().mean() * torch.eye(len(gram))
    weight = torch.linalg.solve(gram + ridge, patches.T @ wanted).T
    return weight.reshape(-1, channels, 3, 3), wanted.mean(0) - weight @ mean


def _load_stem(model: TorchModel, saved: dict[str, Tensor], images: Tensor) -> Tensor:
    """Split the 7x7 stem into 4:2:2 chroma subsampling of 2x2 blocks, and a 4x4 convolution over blocks."""
    weight, bias = _fold(saved, "conv1")
    weight = weight / IMAGENET_STD  # take in ImageNet's normalisation, so that the input is plain RGB
    bias = bias - (weight * IMAGENET_MEAN).sum((1, 2, 3))
    pack = torch.zeros(8, 3, 2, 2)
    for y in (0, 1):
        pack[4 * y, :, y, 0] = pack[4 * y + 1, :, y, 1] = 1 / 3
        pack[4 * y + 2, 0, y] = pack[4 * y + 3, 2, y] = 1 / 2
    blocks = F.pixel_unshuffle(F.pad(weight, (0, 1, 0, 1)), 2)
    weight = torch.einsum("oiyx,ip->opyx", blocks, pack.flatten(1).pinverse())
    packed = _assign(model.convs["pack"], images.permute(0, 3, 1, 2) / 255, pack, torch.zeros(8))
    return F.max_pool2d(_assign(model.convs["conv1"], packed, weight, bias).relu_(), 3, 2, ceil_mode=True)


def _load_block(
    model: TorchModel, saved: dict[str, Tensor], name: str, x: Tensor, whole: Tensor
) -> list[Tensor]:
    """Fit one block. `x` and `whole` are its input here and in the whole ResNet; returns both outputs."""
    first, second = model.convs[f"{name}.conv1"], model.convs[f"{name}.conv2"]
    shortcut = model.convs.get(f"{name}.downsample.0")
    weight, bias = _fold(saved, first.layer.name)
    reader, reader_bias = _fold(saved, second.layer.name)
    inner = F.conv2d(whole, weight, bias, first.layer.stride, 1).relu_()
    skip = F.conv2d(whole, *_fold(saved, shortcut.layer.name), 2) if shortcut else whole
    target = F.conv2d(inner, reader, reader_bias, 1, 1).add_(skip)

    kept = _choose_channels(inner, reader, first.layer.channels)
    inner = _assign(first, x, weight[kept], bias[kept]).relu_()
    kept = _choose_channels(target.relu(), torch.eye(target.shape[1]), second.layer.channels)
    skip = (
        _assign(shortcut, x, *(part[kept] for part in _fold(saved, shortcut.layer.name))) if shortcut else x
    )
    output = _assign(second, inner, *_fit_convolution(inner, target[:, kept] - skip))
    return [output.add_(skip).relu_(), target.relu_()]


def _download_resnet() -> dict[str, Tensor]:
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file
    except ImportError:
        raise SettingError("Starting from ImageNet needs: pip install huggingface-hub safetensors") from None
    try:
        return load_file(hf_hub_download(BACKBONE, "model.safetensors"))
    except OSError as error:
        raise DownloadError(
            f"Cannot fetch {BACKBONE} from Hugging Face ({error}). Try again, or give --start builtin."
        ) from None


@torch.no_grad()
def load_imagenet(model: TorchModel, images: Tensor) -> None:
    """`images` are a couple of hundred training crops: uint8, NHWC, RGB."""
    saved = _download_resnet()
    model.eval()
    x = whole = _load_stem(model, saved, images)
    for name in model.convs:
        if name.endswith(".conv1"):
            x, whole = _load_block(model, saved, name.removesuffix(".conv1"), x, whole)
