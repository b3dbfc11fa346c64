"""Trying a camera before it is saved: one picture, or the cause.

Whoever may add a camera can make the daemon ask any server that it reaches. So a cause is one of a few fixed
sentences, and holds nothing that the server said.
"""

import errno
import os
import threading
from contextlib import closing
from typing import NamedTuple

from tiledet.daemon.config.tables import CameraConfig
from tiledet.errors import SourceError
from tiledet.frames import Frame
from tiledet.settings import SourceOptions
from tiledet.sources import reasons
from tiledet.sources.cameras import open_camera
from tiledet.sources.live.capture_process import CaptureProcess

PROBE_S = 30.0  # 10 s each to start on a small machine, to connect, and for a "smart" codec's key frame


class Cause(NamedTuple):
    cause: str  # for programs
    problem: str  # for the owner


NO_ANSWER = Cause("no_answer", "Nothing answers at that address. Check it, and that the camera is on.")
NOT_A_CAMERA = Cause(
    "not_a_camera",
    "Something answers there, but not with video. Check the address, or give the IP address alone.",
)
_NO_PICTURE = Cause(
    "no_picture", "The camera answers, but sends no picture that can be read. Set it to H.264 or H.265."
)
_UNREACHABLE = (errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ENETUNREACH, errno.ETIMEDOUT)

# By how the source's own reason begins.
_CAUSES = {
    (reasons.SILENT, *map(os.strerror, _UNREACHABLE)): NO_ANSWER,
    (os.strerror(errno.ECONNREFUSED),): Cause(
        "no_answer",
        "Nothing answers on that port. Check the address, and that the camera has RTSP or ONVIF on.",
    ),
    (reasons.ENDED,): Cause("no_answer", "The camera has stopped sending. It may be restarting."),
    (reasons.UNKNOWN_HOST,): Cause("no_answer", "No machine has that name. Try the camera's IP address."),
    (reasons.REFUSED_LOGIN,): Cause("login", "The camera refused the user name or the password."),
    (reasons.UNKNOWN_DIGEST,): Cause(
        "login_method", "The camera wants a kind of login that is not supported. In its settings, allow MD5."
    ),
    (reasons.NO_STREAM,): Cause(
        "no_stream",
        "The camera has no such stream. Check the end of the address, or give its IP address alone.",
    ),
    (reasons.UNTRUSTED,): Cause(
        "certificate", "The camera's certificate is not trusted, so it was not given the password."
    ),
    (reasons.NO_ENCRYPTION,): Cause(
        "encryption",
        "The encrypted connection failed. The port may be wrong, or the camera's encryption old.",
    ),
    (reasons.LEADS_ELSEWHERE,): Cause(
        "redirect", "That address leads on to another, which was not given the password. Give that one."
    ),
    (reasons.WRONG_TRANSPORT,): Cause(
        "transport", "The camera refuses that way of sending video. Try the other of TCP and UDP."
    ),
    (reasons.NO_DECODER, reasons.NO_PICTURE): _NO_PICTURE,
    (reasons.NOT_ONVIF,): Cause(
        "not_a_camera",
        "Something answers there, but not by ONVIF. Switch that on in the camera and check its port, "
        "or give its rtsp:// address.",
    ),
    (reasons.NO_ONVIF_VIDEO,): Cause("no_stream", "The camera names no stream. Give its rtsp:// address."),
}


def probe(table: CameraConfig, stop: threading.Event) -> Frame | Cause:
    """Until `stop`, which the caller sets after `PROBE_S`. Its process then ends, come what may."""
    has_answered = threading.Event()
    options = SourceOptions(
        transport=table.transport,
        verify_tls=table.verify_tls,
        rotate=table.rotate,
        on_packet=lambda _: has_answered.set(),
    )
    camera = open_camera(table.source.get_secret_value(), options, CaptureProcess())
    try:
        with closing(camera.frames(stop)) as frames:
            frame = next(frames, None)
    except SourceError as error:
        return find_cause(str(error)) or NOT_A_CAMERA
    return frame if isinstance(frame, Frame) else _NO_PICTURE if has_answered.is_set() else NO_ANSWER


def find_cause(problem: str) -> Cause | None:
    """None unless this is a live source's "Cannot read ADDRESS: REASON"."""
    if not problem.startswith("Cannot read "):
        return None
    reason = problem.partition(": ")[2]
    return next((cause for starts, cause in _CAUSES.items() if reason.startswith(starts)), NOT_A_CAMERA)
