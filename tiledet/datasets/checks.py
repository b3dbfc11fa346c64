"""A format fixes what a box's numbers mean, but converters get it wrong. Such labels give no figures."""

import logging
from pathlib import Path

import numpy as np

from tiledet.datasets.dataset import SHARES, Dataset
from tiledet.errors import SettingError

_MOST_SHARE_PX = 2  # boxes that all end within so many pixels of the corner are shares of the picture
_OVERHANG = 0.2  # of a box's side. Less comes of rounding, or of a careless drag
_MOST_OVERHANGING = 0.5  # of the boxes. Some sets label the parts of people that the picture cuts off
_FEW = 3  # fewer boxes than this may all hang over by chance

log = logging.getLogger(__name__)


def check_pictures(dataset: Dataset) -> None:
    """With two sets of labels, each would count the other's objects as false."""
    name_of: dict[Path, str] = {}
    for picture in dataset.pictures:
        if picture.path in name_of:
            names = " and ".join(dict.fromkeys([name_of[picture.path], picture.name]))
            raise SettingError(
                f"{dataset.path} labels {picture.path} twice, as {names}. Join the two, or, if one means "
                "another picture, put that in its place."
            )
        name_of[picture.path] = picture.name


def check_boxes(dataset: Dataset) -> None:
    xyxy = np.concatenate([picture.xyxy for picture in dataset.pictures])
    if empty := sum(picture.empty_boxes for picture in dataset.pictures):
        example = next(picture.name for picture in dataset.pictures if picture.empty_boxes)
        if empty > len(xyxy):
            raise SettingError(
                f"Most boxes of {dataset.path} have no area, as in {example}. Export them again."
            )
        log.warning("Left out boxes that have no area: %d, such as in %s.", empty, example)
    are_shares = dataset.pictures[0].size_wh == SHARES
    if len(xyxy) and not are_shares and xyxy.max() < _MOST_SHARE_PX:
        raise SettingError(
            f"The boxes of {dataset.path} run from 0 to 1, but its format counts pixels. Convert them."
        )
    sizes_wh = np.concatenate(
        [np.tile(picture.size_wh or (np.inf, np.inf), (len(picture.xyxy), 1)) for picture in dataset.pictures]
    )
    low, high, sides = xyxy[:, :2], xyxy[:, 2:], xyxy[:, 2:] - xyxy[:, :2]
    overhang = (np.maximum(-low, high - sizes_wh) / sides).max(axis=1)
    # Corners that are read as a position and a size give a size above the position, in every box.
    could_be_corners = (sides > ((low + high) / 2 if are_shares else low)).all()
    hanging = int((overhang > _OVERHANG).sum())
    is_common = hanging > _MOST_OVERHANGING * len(xyxy) and (hanging >= _FEW or overhang.max() >= 1)
    if is_common or (hanging and could_be_corners and len(xyxy) >= _FEW):
        cause = (
            "They seem to hold corners in place of a position and a size"
            if could_be_corners
            else "They may be in another form, or of pictures of another size"
        )
        raise SettingError(
            f"Of the {len(xyxy)} boxes of {dataset.path}, {hanging} reach far outside their pictures. "
            f"{cause}: export them again."
        )
