"""What holds threads or devices ends with its `with` block."""

from typing import Any, TypeVar

_Self = TypeVar("_Self")


class Closable:
    def close(self) -> None:
        """End its threads and child processes at once, and raise any error that nobody has seen yet."""
        if error := self._close_quietly():
            raise error

    def _close_quietly(self) -> BaseException | None:
        raise NotImplementedError

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: object) -> None:
        if error:
            self._close_quietly()
        else:
            self.close()

    async def __aenter__(self: _Self) -> _Self:
        return self

    async def __aexit__(self, *exception: Any) -> None:
        import asyncio  # a caller of this method has loaded it already; others need not

        await asyncio.to_thread(self.__exit__, *exception)
