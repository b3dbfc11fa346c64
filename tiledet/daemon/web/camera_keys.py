"""A camera's keys as a request gives them. Whoever may change cameras gets no further into the machine."""

import re
from typing import Any
from urllib.parse import quote

from tiledet.daemon.cameras.camera import Camera
from tiledet.daemon.config.loading import read_table
from tiledet.daemon.config.tables import CameraConfig
from tiledet.errors import SettingError
from tiledet.sources import urls

SCHEMES = ("rtsp", "rtsps", "onvif", "http", "https", "rtmp", "rtmps")
MAX_SOURCE = 1000  # FFmpeg cuts a longer path short
HIDDEN = "***"

_HOST = re.compile(r"([\w-]{1,63}(\.[\w-]{1,63})*\.?|\[[\da-f:.]+\])(:(?P<port>\d{1,5}))?", re.I | re.A)
_HARDWARE = re.compile(r"\w+(:(\d+|/dev/dri/renderD\d+))?")  # FFmpeg would open any file as the device


def read_body(body: dict[str, Any], old: Camera | None) -> tuple[dict[str, Any], CameraConfig]:
    """The keys that were given, and the whole table. They hold no `source` if that of `old` stays."""
    keys = {key: value for key, value in body.items() if value is not None}
    user, password = keys.pop("username", ""), keys.pop("password", "")
    stays = old is not None and not (user or password) and keys.get("source") in (None, old.address)
    if stays:
        keys.pop("source", None)
    else:
        keys["source"] = _check_source(keys.get("source"), user, password)
    table = read_table(CameraConfig, {"source": "rtsp://kept"} | keys)
    before = old.config.hardware_decode if old else None
    if table.hardware_decode not in (None, before) and not _HARDWARE.fullmatch(table.hardware_decode or ""):
        raise SettingError("hardware_decode is a name such as vaapi, or vaapi:/dev/dri/renderD129.")
    if old is None or not stays:
        return keys, table
    if old.config.verify_tls and not table.verify_tls and HIDDEN in (old.address or ""):
        raise SettingError("To accept any certificate, type the address and the password again.")
    return keys, table.model_copy(update={"source": old.config.source})


def _check_source(source: object, user: object, password: object) -> str:
    """The whole URL. No message repeats it, since it may hold a password."""
    if not (isinstance(user, str) and isinstance(password, str) and (user + password).isprintable()):
        raise SettingError("The user name and the password are text, on one line.")
    text = source.strip() if isinstance(source, str) else ""
    if not urls.is_url(text) or (url := urls.split(text)).scheme not in SCHEMES:
        raise SettingError(
            f"A camera's address begins with {'://, '.join(SCHEMES[:-1])}:// or {SCHEMES[-1]}://. "
            "A video file or a USB camera can be named only in the configuration.",
        )
    if HIDDEN in url.rest or url.login == HIDDEN:
        raise SettingError(f"What {HIDDEN} hides is never sent to another address: type it again in full.")
    host = _HOST.fullmatch(url.host)
    if not (host and 0 < int(host["port"] or 1) < 2**16 and text.isprintable()):
        raise SettingError("That is no camera's address. One looks like rtsp://192.168.1.20:554/stream.")
    if ":" in user or (password and not user):
        raise SettingError("Give the camera's user name too. It cannot have a colon.")
    login = f"{quote(user, safe='')}:{quote(password, safe='')}" if user else url.login
    text = f"{url.scheme}://{'' if login is None else f'{login}@'}{url.host}{url.rest}"
    if len(text) > MAX_SOURCE:
        raise SettingError(f"The address and the login may have {MAX_SOURCE} characters in all.")
    if urls.split(text).host != url.host:  # an @ further on would be taken for the login's end
        raise SettingError("Write %40 in place of the @ in the address.")
    return text
