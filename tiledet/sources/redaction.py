"""Hiding the keys in an address's path and query.

A key may look like anything, even a word, so nothing is shown unless it is known to be ordinary. What is
hidden leaves a short hash, by which two cameras on one host can be told apart. It is keyed with this
machine's id, so that whoever is sent a log or a table cannot try guesses against it.
"""

import hmac
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import unquote

# The words of cameras', recorders' and restreamers' addresses, and of the names that people give to streams.
_WORDS = """
    action amp api app archive asp aspx av avi avif axis bcs bin bmp bosch cam camera capture cgi ch channel
    chid chn clip cmd codec compression content current data default download enable encoder entry enum ext
    faststream feed file flv fluent format fps frame get gif h hd heic height hevc high hls http id image
    img index input isapi jpeg jpg latest live low main manifest master media mjpeg mjpg mkv mode motion mov
    mp mpd mpeg mux name net nph onvif out path photo php pic picture play playback playlist png port
    preview profile proto public quality raw real realmonitor record recording res resolution rtsp sd sdp
    secondary server shot size smp snap snapshot source src srtp static still stream streaming sub tif tiff
    time track transport ts type u ucast unicast upload usr v video view web webm webp width x
    access account amz auth credential expires key login loginpas loginuse pass passphrase password pin pwd
    secret session sig signature token user
    back barn bird door drive driveway east front garage garden gate hall house left north porch rear right
    road room shed side south street west yard
"""
_LOGIN = re.compile(r"login|user|account|pas|pw|pin|secret|auth|^(u|p|usr)$", re.IGNORECASE)

_MOST_CHARACTERS, _MOST_DIGITS = 40, 6  # of an ordinary part, such as h264Preview_01_main
MACHINE_ID = Path("/etc/machine-id")  # 128 random bits, which Linux keeps for good
_HASH_DIGITS = 6  # a hundred cameras on one host share a name once in 3,400 times

_VOCABULARY = "|".join(sorted(_WORDS.split(), key=len, reverse=True))
_TOKEN = re.compile(rf"(?:{_VOCABULARY})(?:s(?![a-z]))?|m3u8|\d{{1,4}}(?!\d)|[-_.]", re.IGNORECASE)
# Files have any names. Each piece of an ordinary one is short: a word that can be spoken, a number, or both.
_PIECE = r"(?![^\W_]{10})(?:[A-Z]{1,4}|(?![a-zA-Z]*[^\Waeiouy\d_]{4})[A-Z]?[a-zà-ÿ]+)?\d*"
_FILE = re.compile(
    rf"{_PIECE}(?:[-_. ]{_PIECE}){{0,5}}\.(?i:jpe?g|png|webp|tiff?|bmp|gif|avif|heic|mp4|mkv|mov|avi|webm)"
)
_SEPARATOR = re.compile(r"(&|_(?=(?:password|channel|stream)=))")
_HIDDEN = re.compile(r"\*\*\*(~[0-9a-f]+)?")


def hide_keys(rest: str, *, has_files: bool) -> str:
    """`rest` is all after the host. With `has_files`, the path may end in a picture's or video's name."""
    # Some cameras put the query in the path: /user=admin&password=x.sdp
    start = re.search(r"[?#]|(?<=/)[^/?#]*=(?![=/?#]|$)|$", rest)
    assert start is not None
    mark = start[0] if start[0] in ("?", "#") else ""
    *folders, last = rest[: start.start()].split("/")
    is_file = has_files and _FILE.fullmatch(unquote(last))
    path = "/".join([*map(_hide_part, folders), last if is_file else _hide_part(last)])
    query = _SEPARATOR.split(rest[start.start() + len(mark) :])  # pairs, with their separators in between
    query[::2] = _hide_pairs(query[::2])
    return path + mark + "".join(query)


def _hide_part(part: str) -> str:
    stem, _, suffix = part.rpartition(".")
    if stem and len(suffix) <= 4 and _is_ordinary(suffix):
        return f"{stem if _is_ordinary(stem) else _hash(stem)}.{suffix}"
    return part if _is_ordinary(part) else _hash(part)


def _hide_pairs(pairs: list[str]) -> Iterator[str]:
    """A login leaves no hash, against which guesses could be tried. Nor does what may be the rest of one."""
    is_login = False
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if equals and _is_ordinary(name):
            is_login = bool(_LOGIN.search(pair.rpartition("=")[0]))
            is_small_number = re.fullmatch(r"\d{0,2}(\.sdp)?", value) and not re.search("(?i)key|token", name)
            yield f"{name}={'***' if is_login else value if is_small_number else _hash(value)}"
        else:
            is_login |= bool(_LOGIN.search(pair.rpartition("=")[0]))
            yield pair and ("***" if is_login else _hash(pair))


def _is_ordinary(part: str) -> bool:
    """Made of known words and small numbers, or too short to keep anybody out."""
    is_small = len(part) <= _MOST_CHARACTERS and sum(map(str.isdigit, part)) <= _MOST_DIGITS
    return len(part) <= 3 or (is_small and "".join(_TOKEN.findall(part)) == part)


def _hash(secret: str) -> str:
    if _HIDDEN.fullmatch(secret):  # a name may pass through here twice
        return secret
    digest = hmac.digest(_choose_key(), b"tiledet " + secret.encode(errors="backslashreplace"), "sha256")
    return "***~" + digest.hex()[:_HASH_DIGITS]


@cache
def _choose_key() -> bytes:
    """Without an id, as on a Mac or in a container, a hash holds for one run. Nothing stored needs more."""
    machine_id = b""
    with suppress(OSError):
        machine_id = MACHINE_ID.read_bytes().strip()
    return machine_id if len(machine_id) == 32 else secrets.token_bytes()  # an image's file may be empty
