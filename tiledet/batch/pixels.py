"""The pixels behind a result, for the outputs that show them."""

from functools import cached_property

from tiledet.batch.inputs import Input
from tiledet.batch.maps import read_window
from tiledet.batch.windows import WINDOW_PX
from tiledet.boxes import Rect
from tiledet.errors import SourceError
from tiledet.frames import Image, rotate_image
from tiledet.result import Result
from tiledet.sources.pictures.images import read_image


class Pixels:
    """The result's own picture. One that was searched by windows or on a cluster is read again, if at all."""

    def __init__(self, item: Input, result: Result, rotate: int) -> None:
        self._item, self._result, self.rotate = item, result, rotate
        self.rect = (0, 0, result.width, result.height)
        self.is_huge = item.map_wh is not None and max(item.map_wh) > WINDOW_PX

    @cached_property
    def whole(self) -> Image:
        if self._result.image is not None:
            return self._result.image
        if self._item.map_wh:
            return read_window(self._item.name, self.rect)[0]
        image = rotate_image(read_image(self._item.name), self.rotate)
        if image.shape[:2] != (self._result.height, self._result.width):
            raise SourceError(f"{self._item.name} is not the picture that was searched: search it again.")
        return image

    def cut(self, rect: Rect) -> Image:
        x1, y1, x2, y2 = rect
        return read_window(self._item.name, rect)[0] if self.is_huge else self.whole[y1:y2, x1:x2]
