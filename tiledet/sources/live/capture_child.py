"""The capture process itself. For each pipe that its parent hands it, a thread runs one camera's reader."""

import os
import pkgutil
import queue
import socket
import threading
from contextlib import closing
from multiprocessing.connection import Connection
from typing import Any

from tiledet.errors import SourceError


def _answer(pipe: Connection) -> None:
    """Messages wait in a queue, so that packets are read and stamped while the parent works."""
    pipe.send(("alive",))
    reader, arguments, backlog = pipe.recv()
    reader = pkgutil.resolve_name(reader)  # its imports are not counted against the camera's deadline
    pipe.send(("opening",))
    messages: queue.Queue[tuple[Any, ...]] = queue.Queue(backlog)
    threading.Thread(target=_send, args=(messages, pipe), daemon=True).start()
    failure = None
    try:
        with closing(reader(*arguments)) as reading:
            for message in reading:
                if pipe.closed:
                    break
                messages.put(message)
    except SourceError as error:
        failure = str(error)
    except Exception as error:  # its text might quote the address
        failure = f"reading it raised {type(error).__name__}"
    messages.put(("end", failure))


def _send(messages: "queue.Queue[tuple[Any, ...]]", pipe: Connection) -> None:
    with pipe:
        while True:
            message = messages.get()
            try:
                pipe.send(message)
            except OSError:  # the parent has left. Go on emptying the queue, until the reader notices
                pipe.close()
            if message[0] == "end":
                return


if __name__ == "__main__":
    parent = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(parent, 1, 1)[1]:
        threading.Thread(target=_answer, args=(Connection(descriptors[0]),), daemon=True).start()
    os._exit(0)  # the parent is gone, and readers may be stuck
