"""Run `edgetpu_compiler` until it gives a result or there is nothing left to try."""

import contextlib
import os
import platform
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tiledet.errors import DeviceError, ModelError
from tiledet.toolkit.compiler.logs import Log, parse_log
from tiledet.toolkit.graph.reader import read_network

PROGRAM = "edgetpu_compiler"
TRIES_AFTER_A_CRASH = 2  # it is reported to crash at random on a model that it compiles the next time

_WHERE = "edgetpu-compiler_16.0_amd64.tar.gz from release v0.0.0 of github.com/ultralytics/assets"
_SEARCH_STEPS = 12  # about how many attempts a search may take to get from all ops to none
_MOST_OUTPUT_BYTES = 2**20  # that are kept; a real log has a few kilobytes

Ending = Literal["compiled", "nothing mapped", "crashed", "failed", "timed out", "unreadable"]


@dataclass(frozen=True)
class Attempt:
    flags: list[str]
    ending: Ending
    log: Log
    text: str
    content: bytes = b""  # the compiled file


def find_compiler(destination: Path) -> str:
    """The program's path. A wrapper of that name serves on other Unix machines too."""
    if os.name == "posix" and (program := shutil.which(PROGRAM)):
        return program
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise DeviceError(
            f"{PROGRAM} exists only for x86-64 Linux, and this is {platform.machine()} {platform.system()}. "
            f"Compile on such a machine (or in WSL, Colab or an amd64 container) with {_WHERE}, "
            f"then copy the result to {destination} on this one."
        )
    raise DeviceError(
        f"{PROGRAM} is not installed, and Google's apt repository no longer serves it. "
        f"Unpack {_WHERE} into a folder with no space in its path, and put its usr/bin on your PATH."
    )


def run_compiler(
    program: str,
    model: Path,
    op_count: int,
    timeout_s: float,
    min_runtime: int | None = None,
    on_attempt: Callable[[Attempt], None] = lambda attempt: None,
) -> Attempt:
    """The last attempt: the plain command, then a search for a shorter segment, then for several."""
    deadline = time.monotonic() + timeout_s
    search = ["-d", "-k", str(min(max(op_count // _SEARCH_STEPS, 1), 30))]
    stages = [[], search, ["-a", *search]]
    own_timeout_s = max(1, int(timeout_s / 6))  # for each of its attempts, of which a search makes many
    common = ["-s", "-t", str(own_timeout_s), *(["-m", str(min_runtime)] if min_runtime else [])]
    for flags in stages:
        for _ in range(1 + TRIES_AFTER_A_CRASH):
            # A run that hangs must leave time for the next stage.
            limit_s = (deadline - time.monotonic()) * (1 if flags is stages[-1] else 0.5)
            attempt = _attempt([program, *common, *flags], flags, model, limit_s)
            on_attempt(attempt)
            if attempt.ending != "crashed":
                break
        searched_in_vain = attempt.ending == "nothing mapped" and bool(flags)
        if not (searched_in_vain or attempt.ending in ("crashed", "failed", "timed out")):
            break
    return attempt


def _attempt(command: Sequence[str], flags: list[str], model: Path, limit_s: float) -> Attempt:
    with tempfile.TemporaryDirectory() as folder:
        status, text = _run([*command, "-o", folder, str(model.absolute())], limit_s)
        log = parse_log(text)
        for written in () if log.rows else Path(folder).glob("*.log"):
            text += written.read_text(errors="replace")
            log = parse_log(text)
        if status == 0 and (result := next(Path(folder).glob("*.tflite"), None)):
            # What counts is the file: a success can have no op mapped, and a failure can precede one.
            with contextlib.suppress(ModelError):
                mapped = read_network(result).compiled and not (log.rows and not log.mapped)
                return Attempt(
                    flags, "compiled" if mapped else "nothing mapped", log, text, result.read_bytes()
                )
    return Attempt(flags, _failure(status, log), log, text)


def _failure(status: int | None, log: Log) -> Ending:
    said = log.reason.lower()
    if log.unreadable:
        return "unreadable"
    if status == 0 and log.rows and not log.mapped:
        return "nothing mapped"
    if status is None or "timeout" in said:
        return "timed out"
    # Only a stated reason is sure to come again. A bare "Compilation failed!" may be a random crash.
    return "failed" if "due to" in said else "crashed"


def _run(command: Sequence[str], limit_s: float) -> tuple[int | None, str]:
    """The exit status, or None if time ran out, and the end of the output."""
    with tempfile.TemporaryFile() as output:
        try:
            child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        except OSError as error:
            raise DeviceError(
                f"Cannot run {command[0]}: {error.strerror}. It needs x86-64 Linux; take it from {_WHERE}."
            ) from error
        try:
            status = child.wait(max(limit_s, 0))
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)  # the compiler works in a child of its own
            child.wait()
        output.seek(max(0, output.seek(0, os.SEEK_END) - _MOST_OUTPUT_BYTES))
        return status, output.read().decode(errors="replace")
