"""The daemon's cameras by name, which one thread may change while others go through them."""

from collections.abc import ItemsView, Iterator, Mapping, ValuesView

from tiledet.daemon.cameras.camera import Camera


class Roster(Mapping[str, Camera]):
    """A change makes a new table, so a loop goes on with the cameras that it began with."""

    def __init__(self) -> None:
        self._cameras: dict[str, Camera] = {}

    def __getitem__(self, name: str) -> Camera:
        return self._cameras[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._cameras)

    def __len__(self) -> int:
        return len(self._cameras)

    def items(self) -> ItemsView[str, Camera]:
        return self._cameras.items()

    def values(self) -> ValuesView[Camera]:
        return self._cameras.values()

    def put(self, camera: Camera) -> None:
        """One that has the name of another takes its place in the order."""
        self._cameras = self._cameras | {camera.name: camera}

    def remove(self, name: str) -> None:
        self._cameras = {other: camera for other, camera in self._cameras.items() if other != name}
