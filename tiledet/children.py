"""The one way to start a child interpreter. Children import this package, so it stays light."""

import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

# `python -m` would put the working folder first on the path, where a user's `av.py` would replace PyAV.
# PYTHONSAFEPATH prevents that only from Python 3.11.
_RUN_MODULE = (
    "import sys; sys.path[:] = filter(None, sys.path); import runpy; "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)


def start_child(
    module: str, *arguments: str, env: Mapping[str, str] | None = None, **options: Any
) -> "subprocess.Popen[Any]":
    """Run a module as `__main__` in a fresh interpreter that imports what this one would.

    Forking is unsafe beside threads, and multiprocessing's spawn runs the caller's main script again. `env`
    adds to the environment and `options` go to `Popen`. Ctrl-C does not reach the child: the caller ends it.
    """
    ours = {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "OPENBLAS_NUM_THREADS": "1",  # or NumPy starts a thread for each core
        "MALLOC_ARENA_MAX": "1",  # or glibc keeps freed memory apart for each camera's threads
    }
    return subprocess.Popen(
        [sys.executable, "-c", _RUN_MODULE, module, *arguments],
        env={**os.environ, **ours, **(env or {})},
        start_new_session=True,
        **options,
    )
