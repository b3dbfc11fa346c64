"""Running a model in a child process, because a damaged one can crash or hang the interpreter."""

import json
import logging
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from tiledet import errors
from tiledet.children import start_child

_MOST_MEMORY_BYTES = 3 * 2**30  # real models need a tenth of this, and a damaged size would take all there is


def ask_child(module: str, request: dict[str, Any], timeout_s: float) -> Any:
    """What the module's `answer_parent` makes of the request. None if the child dies or takes too long."""
    pipe = subprocess.PIPE
    with start_child(module, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as child:
        try:
            output, _ = child.communicate(json.dumps(request).encode(), timeout_s)
        except subprocess.TimeoutExpired:
            return None
        finally:
            child.kill()
    if child.returncode:
        return None
    reply = json.loads(output.splitlines()[-1])
    if "error" in reply:
        raise getattr(errors, reply["error"], errors.SourceError)(reply["message"])
    return reply["answer"]


def answer_parent(work: Callable[..., Any]) -> None:
    """Call `work` with the request's keys as its arguments."""
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY_BYTES, _MOST_MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    logging.disable()
    try:
        reply = {"answer": work(**json.load(sys.stdin))}
    except errors.TiledetError as error:
        reply = {"error": type(error).__name__, "message": str(error)}
    sys.stdout.write(f"\n{json.dumps(reply)}")
