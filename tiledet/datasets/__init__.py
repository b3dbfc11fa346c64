"""Labelled pictures, read from COCO, YOLO or VOC files."""

from tiledet.datasets.dataset import Dataset, LabelledPicture
from tiledet.datasets.opening import read_dataset

__all__ = ["Dataset", "LabelledPicture", "read_dataset"]
