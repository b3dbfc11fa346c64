"""A request that the daemon will not or cannot carry out."""

from tiledet.errors import TiledetError


class RefusalError(TiledetError):
    def __init__(self, status: int, reason: str) -> None:
        """`status` is HTTP's."""
        super().__init__(reason)
        self.status = status
