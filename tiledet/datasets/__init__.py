"""Labelled pictures, in COCO's, YOLO's and VOC's formats: read, and written from results."""

from tiledet.datasets.dataset import Dataset, LabelledPicture
from tiledet.datasets.opening import read_dataset

__all__ = ["Dataset", "LabelledPicture", "read_dataset"]
