"""Train a detector on the CPU, and write it as an int8 file. Needs the `train` extra."""

from importlib.util import find_spec

from tiledet.errors import SettingError

if not (find_spec("torch") and find_spec("pycocotools")):
    raise SettingError("Training needs extra packages: pip install torch pycocotools")

from tiledet.training.run import train

__all__ = ["train"]
