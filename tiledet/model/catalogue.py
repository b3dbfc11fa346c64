"""The models that can be named instead of given as files, and where they are kept."""

import hashlib
import os
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

from platformdirs import user_cache_path

from tiledet.errors import ModelError
from tiledet.labels import COCO_80, COCO_90
from tiledet.model import download
from tiledet.model.download import Remote
from tiledet.model.loading import Anchors, Labels, Model, load_model
from tiledet.settings import THRESHOLD

BUILTIN = Path(__file__).parents[1] / "builtin.tflite"
BUILTIN_NAME = "builtin"
CORAL_DEFAULT = "yolov9s-320"
CACHE_VARIABLE = "TILEDET_CACHE"
CACHE_LAYOUT = "v1"


@dataclass(frozen=True)
class Entry:
    """A model in its compiled form, its uncompiled form, or both."""

    name: str
    side: int  # of its square input, in pixels
    megabytes: int  # of each file, estimated from the number of weights
    licence: str
    names: tuple[str, ...]
    threshold: float = THRESHOLD  # the default least score
    compiled: Remote | None = None
    plain: Remote | None = None
    anchors: str | None = None
    caveat: str = ""

    @property
    def files(self) -> list[Remote]:
        return [remote for remote in (self.compiled, self.plain) if remote]

    @property
    def folder(self) -> Path:
        return cache_folder() / self.name

    @property
    def own_compiled_path(self) -> Path:
        """Where `tiledet model compile NAME` writes. It need not exist."""
        return self.folder / "compiled" / f"{self.name}_edgetpu.tflite"

    def load(self, path: Path, labels: Labels | None = None, anchors: Anchors | None = None) -> Model:
        """One of its files, with what the catalogue knows and the file does not."""
        labels, anchors = (
            self.names if labels is None else labels,
            self.anchors if anchors is None else anchors,
        )
        return replace(load_model(path, labels, anchors), threshold=self.threshold)

    def get(self) -> list[Path]:
        """All its files, downloaded if need be."""
        download.fetch(self.files, self.folder)
        return [self.folder / remote.name for remote in self.files]

    def path(self, remote: Remote) -> Path:
        """One of its files. If that is missing the other comes too, for the day that there is no network."""
        if not remote.is_in(self.folder):
            self.get()
        return self.folder / remote.name


def cache_folder() -> Path:
    """The folder of downloaded and compiled models. It may not exist yet."""
    root = os.environ.get(CACHE_VARIABLE) or user_cache_path("tiledet", appauthor=False)
    return Path(os.path.expanduser(root), CACHE_LAYOUT)  # noqa: PTH111, as Path's raises with no home


def compiled_builtin_path() -> Path:
    """Where the user's compiled copy of the built-in model belongs. Neither it nor its folder need exist.

    The folder is named after the weights, so that an upgrade never runs a copy compiled from older ones.
    """
    weights = BUILTIN.read_bytes() if BUILTIN.exists() else b""
    return cache_folder() / f"builtin-{hashlib.sha256(weights).hexdigest()[:12]}" / "builtin_edgetpu.tflite"


def find(name: str) -> Entry:
    """The entry of this name, in any case."""
    if entry := ENTRIES.get(name.lower()):
        return entry
    nearest = get_close_matches(name.lower(), ENTRIES, n=1)
    hint = f"did you mean {nearest[0]}? " if nearest else ""
    raise ModelError(f"There is no model named {name!r}: {hint}`tiledet model list` shows the names.")


def _at_commit(repository: str, commit: str, path: str, blob: str) -> Remote:
    return Remote(f"https://raw.githubusercontent.com/{repository}/{commit}/{path}", f"blob:{blob}")


def _yolov9(path: str, sha256: str) -> Remote:
    releases = "https://github.com/dbro/frigate-detector-edgetpu-yolo9/releases/download"
    return Remote(f"{releases}/{path}", f"sha256:{sha256}")


_CORAL = ("google-coral/test_data", "104342d2d3480b3e66203073dac24f4e2dbb4c41")
_YOLOV5 = ("jveitchmichaelis/edgetpu-yolo", "283644dc2732a829d4a76cf0b370e28f05afe2e5")
_TINY = ("guichristmann/edge-tpu-tiny-yolo", "a389fd6fc521045efd519e13ab83e7f799b7cae7")
_YOLOX = ("MaxCYCHEN/yolox-ti-lite_tflite_int8", "1266ba056364368731d8f9359bbbaf6cae53b3de")
_YOLOV9_NAMES = (*COCO_80[:9], *COCO_80[14:22])  # person to boat, and bird to bear

# The SSDs' thresholds are those that Frigate uses with MobileDet and pycoral's detection example uses.
# Users of yolov9s report best results at 0.1 to 0.2. None of the three has been measured here.
_ENTRIES = (
    Entry(
        "yolov9s-320", 320, 8, "GPL-3.0", _YOLOV9_NAMES, 0.2,
        # Release 2.1 is not an entry, because no checksum of it is on public record.
        caveat="Its author now recommends his faster release 2.1, which -m takes as a file, with --labels.",
        compiled=_yolov9(
            "v1.0/yolov9-s-relu6-best_320_int8_edgetpu.tflite",
            "49a38e77439b475d0d259a6d9fe7ea32fcaa58de3748499dd120aceebad9c591",
        ),
    ),
    Entry(
        "yolov9s-512", 512, 8, "GPL-3.0", _YOLOV9_NAMES, 0.2,
        compiled=_yolov9(
            "v1.5/yolov9-s-relu6-tpumax_512_int8_edgetpu.tflite",
            "f634f60259101556825fd69662f96282e74364b507f83e6382cc34d5d0e6170e",
        ),
    ),
    Entry(
        "mobiledet-320", 320, 5, "Apache-2.0", COCO_90, 0.5,
        compiled=_at_commit(
            *_CORAL, "ssdlite_mobiledet_coco_qat_postprocess_edgetpu.tflite",
            "88d57192111241e540384f59c8d108a8452b920c",
        ),
        plain=_at_commit(
            *_CORAL, "ssdlite_mobiledet_coco_qat_postprocess.tflite",
            "f2857fa8b4a89cc285194ab5a636ddbe2def7fde",
        ),
    ),
    Entry(
        "efficientdet-lite0-320", 320, 5, "Apache-2.0", COCO_90, 0.4,
        compiled=_at_commit(
            *_CORAL, "efficientdet_lite0_320_ptq_edgetpu.tflite", "f25f21ebd46eef3e151de0c5cad1aa493b6cd5dc"
        ),
        plain=_at_commit(
            *_CORAL, "efficientdet_lite0_320_ptq.tflite", "8f419c65be6fb981a1aec8bffc670a236a892ba2"
        ),
    ),
    Entry(
        "yolov5s-224", 224, 8, "not stated", COCO_80,
        caveat="Its repository states no licence. It is an export of YOLOv5 weights, which were GPL-3.0.",
        compiled=_at_commit(
            *_YOLOV5, "yolov5s-int8-224_edgetpu.tflite", "239ca6532994e62687d97a8ef36c2dbb1192b571"
        ),
        plain=_at_commit(*_YOLOV5, "yolov5s-int8-224.tflite", "40d2c1770fba393d792d4a514180bd074ade5a6a"),
    ),
    Entry(
        "tiny-yolov3-416", 416, 9, "MIT", COCO_80,
        caveat="Not recommended: it was quantised on noise, and its author's files disagree on its anchors.",
        compiled=_at_commit(
            *_TINY, "models/quant_coco-tiny-v3-relu_edgetpu.tflite",
            "e91fa9ed6d7f194f17dfed3d207a5720f47609f7",
        ),
        plain=_at_commit(
            *_TINY, "models/quant_coco-tiny-v3-relu.tflite", "7ae7f370a5d9b319d85feff96fcdcc1b88b3015c"
        ),
        # Of its six anchors, its author's inference.py gives the fine grid numbers 1 to 3. His training
        # configuration says 0 to 2, and the file has not been run to tell which is right.
        anchors="23,27 37,58 81,82 81,82 135,169 344,319",
    ),
    Entry(
        "yolox-nano-320", 320, 2, "BSD-3-Clause, Apache-2.0", COCO_80,
        plain=_at_commit(
            *_YOLOX,
            "pretrain/tflite_yolox_nano_ti/320/saved_model/yolox_nano_320_test_ti_lite_full_integer_quant.tflite",
            "61d6cb51f386ea6dc398172c7e9ee6259a32e173",
        ),
    ),
)  # fmt: skip
ENTRIES = {entry.name: entry for entry in _ENTRIES}
