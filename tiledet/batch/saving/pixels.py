"""The pixels behind a result, for the outputs that show them."""

from functools import cached_property
from pathlib import Path

from tiledet.batch.reading.inputs import Input, check_unchanged
from tiledet.batch.reading.maps import read_window
from tiledet.batch.searching.local import Found, frame_crop, read_original
from tiledet.batch.searching.windows import WINDOW_PX
from tiledet.boxes import Flags, Rect
from tiledet.frames import Image, rotate_image
from tiledet.sources.pictures.images import encode_image, open_picture, read_image


class Pixels:
    """What was searched. Only a map, or a picture that a cluster searched, has to be read again."""

    def __init__(self, item: Input, found: Found, rotate: int) -> None:
        self._item, self._found, self.rotate = item, found, rotate
        self.rect = (0, 0, found.result.width, found.result.height)
        self.is_huge = item.map is not None and max(item.map.size_wh) > WINDOW_PX

    @cached_property
    def whole(self) -> Image:
        if self._found.result.image is not None:
            return self._found.result.image
        if self._item.map:
            return self.read_window(self.rect)[0]
        check_unchanged(self._item)
        return rotate_image(read_image(self._item.name), self.rotate)

    @cached_property
    def original(self) -> bytes | None:
        """The file itself, if every tool will see it as we did."""
        if not self._item.is_picture_file or self._item.map or self.rotate:
            return None
        if self._found.result.image is not None:
            return self._found.original
        check_unchanged(self._item)
        with open_picture(self._item.name) as file:
            return read_original(file, Path(self._item.name), self._found.metadata)

    def encode_crop(self, index: int) -> bytes:
        """Of that object of the result."""
        result, crops = self._found.result, self._found.crops
        return crops[index] if crops else encode_image(self.cut(frame_crop(result[index], result)), ".jpg")

    def cut(self, rect: Rect) -> Image:
        x1, y1, x2, y2 = rect
        return self.read_window(rect)[0] if self.is_huge else self.whole[y1:y2, x1:x2]

    def read_window(self, rect: Rect) -> tuple[Image, Flags]:
        check_unchanged(self._item)
        return read_window(self._item.name, rect)
