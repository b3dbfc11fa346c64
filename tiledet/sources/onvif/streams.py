"""Runs in a capture process: asks an ONVIF camera for its streams, by the Media service of Profile S.

The library brings the services' definitions and the login. Our own client carries the messages, since the
library's follows a redirect to any host, and cannot answer an HTTP digest.
"""

import io
from collections.abc import Generator
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

import requests
import zeep
from onvif.client import UsernameDigestTokenDtDiff
from onvif.transport import ASYNC_TRANSPORT
from zeep.exceptions import Fault
from zeep.wsdl import Document

from tiledet.errors import SourceError
from tiledet.sources import ffmpeg, reasons, urls
from tiledet.sources.http.client import Client

DEVICE, MEDIA = (f"http://www.onvif.org/ver10/{name}/wsdl" for name in ("device", "media"))
MAX_STREAMS = 4  # of one picture, each of which takes a question. Cameras have two or three

_SETTINGS = zeep.Settings(strict=False)  # no camera keeps to the schema in everything
# Read on import, for which the parent allows a minute: it takes seconds on a Raspberry Pi.
_SERVICES = {
    namespace: (Document(str(files("onvif") / "wsdl" / file), ASYNC_TRANSPORT, settings=_SETTINGS), binding)
    for namespace, file, binding in (
        (DEVICE, "devicemgmt.wsdl", "DeviceBinding"),
        (MEDIA, "media.wsdl", "MediaBinding"),
    )
}
_SETUP = {"Stream": "RTP-Unicast", "Transport": {"Protocol": "RTSP"}}
_STILL_AT_WORK = ("opening",)  # which gives the next question a deadline of its own


class Profile(NamedTuple):
    token: str
    source: str | None  # a recorder has one for each of its cameras
    pixels: int


def ask_for_streams(url: str, timeout_s: float) -> Generator[tuple[Any, ...], None, None]:
    """Ends with ("streams", their URLs), the largest first. `url` is escaped, as `urls.spellings` does."""
    camera = _Camera(url, timeout_s)
    try:
        camera.read_clock()
        yield _STILL_AT_WORK
        media = camera.connect(MEDIA, camera.find_media())
        yield _STILL_AT_WORK
        profiles = [_read_profile(each) for each in media.GetProfiles()]
        streams = []
        for profile in _choose(profiles, parse_qs(urlsplit(url).query).get("channel", [""])[0]):
            yield _STILL_AT_WORK
            with suppress(Fault):  # of a profile that is switched off
                streams += camera.adopt(media.GetStreamUri(_SETUP, profile.token).Uri)
    except Fault as fault:
        raise SourceError(reasons.REFUSED_LOGIN if _is_refusal(fault) else reasons.NO_ONVIF_VIDEO) from None
    except (zeep.exceptions.Error, AttributeError, LookupError, TypeError, ValueError):
        raise SourceError(reasons.NOT_ONVIF) from None
    if not streams:
        raise SourceError(reasons.NO_ONVIF_VIDEO)
    yield "streams", streams


class _Camera:
    """Behind a router or after a move it names a wrong host for itself, so only the user's is ever used."""

    def __init__(self, url: str, timeout_s: float) -> None:
        self._given = given = urlsplit(url)
        self._login, _, self._host = given.netloc.rpartition("@")
        self._device = f"http://{self._host}{given.path.rstrip('/') or '/onvif/device_service'}"
        self._transport = _Transport(Client(given._replace(scheme="http").geturl(), True, timeout_s))
        self._token: UsernameDigestTokenDtDiff | None = None

    def connect(self, namespace: str, address: str) -> Any:
        document, binding = _SERVICES[namespace]
        client = zeep.Client(document, self._token, self._transport, settings=_SETTINGS)
        return client.create_service(f"{{{namespace}}}{binding}", address)

    def read_clock(self) -> None:
        """A login holds the time, and is refused unless that is the camera's own, however wrong."""
        ahead = timedelta()
        try:
            utc = self.connect(DEVICE, self._device).GetSystemDateAndTime().UTCDateTime
            day, time = (utc.Date.Year, utc.Date.Month, utc.Date.Day), utc.Time
            theirs = datetime(*day, time.Hour, time.Minute, time.Second, tzinfo=timezone.utc)
            ahead = theirs - datetime.now(timezone.utc)
        except (Fault, AttributeError, TypeError, ValueError):
            pass  # it need not know UTC
        except SourceError as error:
            if str(error) != reasons.REFUSED_LOGIN:  # some want a login even for this
                raise
        if self._login:
            user, _, password = map(unquote, self._login.partition(":"))
            self._token = UsernameDigestTokenDtDiff(user, password, ahead, use_digest=True)

    def find_media(self) -> str:
        device = self.connect(DEVICE, self._device)
        try:
            named = [each.XAddr for each in device.GetServices(False) or () if each.Namespace == MEDIA]
        except Fault as fault:  # from before ONVIF 2.0
            if _is_refusal(fault):
                raise
            named = []
        if not (named or (media := device.GetCapabilities("Media").Media)):
            raise SourceError(reasons.NO_ONVIF_VIDEO)
        address = urlsplit(named[0] if named else media.XAddr)
        is_ours = (address.scheme, address.hostname) == ("http", self._given.hostname)
        host = self._name_host(address.port) if is_ours else self._host
        return address._replace(scheme="http", netloc=host).geturl()

    def adopt(self, stream: str) -> list[str]:
        """The stream at the user's host and with the user's login, if it has a camera's protocol."""
        named = urls.split(stream)
        if named.scheme not in ("rtsp", "rtsps", "http", "https") or not stream.strip().isprintable():
            return []
        host = self._name_host(urlsplit(f"//{named.host}").port)
        login = self._login or named.login
        return urls.spellings(f"{named.scheme}://{f'{login}@' if login else ''}{host}{named.rest}")[:1]

    def _name_host(self, port: int | None) -> str:
        host = self._host.rpartition(":")[0] if self._given.port else self._host
        return f"{host}:{port}" if port else host


class _Transport(zeep.Transport):  # type: ignore[misc]
    def __init__(self, client: Client) -> None:
        super().__init__()
        self._client = client

    def post(self, address: str, message: bytes, headers: dict[str, str]) -> requests.Response:
        answer = requests.Response()
        answer.status_code, body = self._client.post(address, message, headers)
        if b"Envelope" not in body:  # zeep would take any page with an error's status for a camera's fault
            raise SourceError(reasons.NOT_ONVIF)
        answer.raw = io.BytesIO(body)
        return answer


def _read_profile(profile: Any) -> Profile:
    """This service has no word for H.265, so some cameras leave such an encoder out, and show its source."""
    source, encoder = profile.VideoSourceConfiguration, profile.VideoEncoderConfiguration
    if encoder and (size := encoder.Resolution):
        pixels = size.Width * size.Height
    else:
        pixels = source.Bounds.width * source.Bounds.height if source and source.Bounds else 0
    return Profile(profile.token, source and source.SourceToken, pixels)


def _choose(profiles: list[Profile], channel: str) -> list[Profile]:
    """Those of one picture: the channel's, counted from 1, or else the first of the largest."""
    videos = [each for each in profiles if 0 < each.pixels <= ffmpeg.MAX_PIXELS]
    sources = {str(n): source for n, source in enumerate(dict.fromkeys(each.source for each in videos), 1)}
    if channel and channel not in sources:
        raise SourceError(reasons.NO_STREAM)
    videos.sort(key=lambda each: -each.pixels)
    return [each for each in videos if each.source == sources.get(channel, videos[0].source)][:MAX_STREAMS]


def _is_refusal(fault: Fault) -> bool:
    """ONVIF's code is ter:NotAuthorized, and WS-Security's is wsse:FailedAuthentication."""
    return (
        "auth" in f"{fault.code} {[code.localname for code in fault.subcodes or ()]} {fault.message}".lower()
    )
