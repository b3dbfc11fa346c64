"""A simulated ONVIF camera on loopback, written from the specifications and with no ONVIF library.

It follows the Core Specification's device service, logins, faults and discovery, and the Media Service's
profiles. As they require, it refuses a token whose time is not its own, and a nonce that it has seen.
"""

import base64
import hashlib
import re
import socketserver
import threading
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from tests.conftest import wait_until
from tests.support.servers import http_server
from tiledet.sources.onvif import discovery

WSS = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss"
NAMESPACES = {
    "s": "http://www.w3.org/2003/05/soap-envelope",
    "tds": "http://www.onvif.org/ver10/device/wsdl",
    "trt": "http://www.onvif.org/ver10/media/wsdl",
    "tt": "http://www.onvif.org/ver10/schema",
    "ter": "http://www.onvif.org/ver10/error",
    "dn": "http://www.onvif.org/ver10/network/wsdl",
    "a": "http://schemas.xmlsoap.org/ws/2004/08/addressing",
    "d": "http://schemas.xmlsoap.org/ws/2005/04/discovery",
    "wsse": f"{WSS}-wssecurity-secext-1.0.xsd",
    "wsu": f"{WSS}-wssecurity-utility-1.0.xsd",
}
SERVICES = {"/onvif/device_service": "tds", "/onvif/Media": "trt"}
LEEWAY = timedelta(minutes=5)  # what WS-Security's token profile recommends


def wrap(body, header=""):
    prefixes = " ".join(f'xmlns:{prefix}="{name}"' for prefix, name in NAMESPACES.items())
    parts = f"<s:Header>{header}</s:Header><s:Body>{body}</s:Body>"
    return f'<?xml version="1.0" encoding="UTF-8"?><s:Envelope {prefixes}>{parts}</s:Envelope>'.encode()


def write(prefix, **children):
    return "".join(f"<{prefix}:{name}>{content}</{prefix}:{name}>" for name, content in children.items())


class Fault(Exception):
    def __init__(self, side, subcode):
        self.status = 400 if side == "Sender" else 500
        code = write("s", Value=f"s:{side}", Subcode=write("s", Value=f"ter:{subcode}"))
        self.body = write("s", Fault=write("s", Code=code, Reason='<s:Text xml:lang="en">No.</s:Text>'))


@dataclass
class Profile:
    stream: str
    width: int
    height: int
    source: str = "lens"
    has_encoder: bool = True

    def describe(self, token):
        named = write("tt", Name=token, UseCount=1)
        bounds = f'<tt:Bounds x="0" y="0" width="{self.width}" height="{self.height}"/>'
        source = named + write("tt", SourceToken=self.source) + bounds
        address = write("tt", Type="IPv4", IPv4Address="0.0.0.0")
        encoder = named + write(
            "tt",
            Encoding="H264",
            Resolution=write("tt", Width=self.width, Height=self.height),
            Quality=5,
            Multicast=write("tt", Address=address, Port=0, TTL=0, AutoStart="false"),
            SessionTimeout="PT60S",
        )
        parts = f'<tt:VideoSourceConfiguration token="{self.source}">{source}</tt:VideoSourceConfiguration>'
        if self.has_encoder:
            parts += f'<tt:VideoEncoderConfiguration token="{token}">{encoder}</tt:VideoEncoderConfiguration>'
        return f'<trt:Profiles token="{token}" fixed="true">{write("tt", Name=token)}{parts}</trt:Profiles>'


@dataclass
class OnvifCamera:
    """Use it in a `with` block. Its user is "viewer". `heard` has the name of each question."""

    profiles: list
    password: str
    ahead: timedelta = timedelta()  # its clock
    named_host: str | None = None  # what it calls itself, with the port
    http_digest: bool = False  # in place of WS-Security's token
    is_old: bool = False  # it has no GetServices
    heard: list = field(default_factory=list)

    def __enter__(self):
        camera, self._nonces, self._stack = self, set(), ExitStack()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = ElementTree.fromstring(self.rfile.read(int(self.headers["Content-Length"])))
                status, body = camera.answer(self.path, request, self.headers)
                self.send_response(status)
                if status == 401:
                    self.send_header("WWW-Authenticate", 'Digest realm="camera", nonce="n0nce", qop="auth"')
                self.send_header("Content-Type", "application/soap+xml; charset=utf-8")
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        self.host = self._stack.enter_context(http_server(Handler)).removeprefix("http://")
        self.url = f"onvif://viewer:{self.password}@{self.host}"
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def answer(self, path, request, headers):
        assert headers.get_content_type() == "application/soap+xml"
        question, prefix = request.find("s:Body", NAMESPACES)[0], SERVICES[path]
        name = question.tag.removeprefix(f"{{{NAMESPACES[prefix]}}}")
        self.heard.append(name)
        try:
            if not hasattr(self, name) or (self.is_old and name == "GetServices"):
                raise Fault("Receiver", "ActionNotSupported")
            if name != "GetSystemDateAndTime":
                if self.http_digest and not self._has_digest(path, headers["Authorization"] or ""):
                    return 401, b""
                if not (self.http_digest or self._has_token(request)):
                    raise Fault("Sender", "NotAuthorized")
            return 200, wrap(write(prefix, **{f"{name}Response": getattr(self, name)(question)}))
        except Fault as fault:
            return fault.status, wrap(fault.body)

    def GetSystemDateAndTime(self, question):
        now = datetime.now(timezone.utc) + self.ahead
        time = write("tt", Hour=now.hour, Minute=now.minute, Second=now.second)
        utc = write("tt", Time=time, Date=write("tt", Year=now.year, Month=now.month, Day=now.day))
        clock = write("tt", DateTimeType="Manual", DaylightSavings="false", UTCDateTime=utc)
        return write("tds", SystemDateAndTime=clock)

    def GetServices(self, question):
        version, host = write("tt", Major=2, Minor=60), self.named_host or self.host
        services = (
            write("tds", Namespace=NAMESPACES[prefix], XAddr=f"http://{host}{path}", Version=version)
            for path, prefix in SERVICES.items()
        )
        return "".join(write("tds", Service=service) for service in services)

    def GetCapabilities(self, question):
        address = f"http://{self.named_host or self.host}/onvif/Media"
        media = write("tt", XAddr=address, StreamingCapabilities=write("tt", RTP_RTSP_TCP="true"))
        return write("tds", Capabilities=write("tt", Media=media))

    def GetProfiles(self, question):
        return "".join(profile.describe(f"p{number}") for number, profile in enumerate(self.profiles))

    def GetStreamUri(self, question):
        setup = [question.findtext(f".//tt:{name}", namespaces=NAMESPACES) for name in ("Stream", "Protocol")]
        if setup != ["RTP-Unicast", "RTSP"]:
            raise Fault("Sender", "InvalidArgVal")
        stream = self.profiles[int(question.findtext("trt:ProfileToken", namespaces=NAMESPACES)[1:])].stream
        lasting = {"InvalidAfterConnect": "false", "InvalidAfterReboot": "false", "Timeout": "PT0S"}
        return write("trt", MediaUri=write("tt", Uri=escape(stream), **lasting))

    def _has_token(self, request):
        user, digest, nonce, created = (
            request.findtext(f"s:Header/wsse:Security/wsse:UsernameToken/{name}", "", NAMESPACES)
            for name in ("wsse:Username", "wsse:Password", "wsse:Nonce", "wsu:Created")
        )
        expected = hashlib.sha1(base64.b64decode(nonce) + (created + self.password).encode()).digest()
        if (user, digest) != ("viewer", base64.b64encode(expected).decode()) or nonce in self._nonces:
            return False
        self._nonces.add(nonce)
        made = datetime.fromisoformat(created.replace("Z", "+00:00"))
        return abs(datetime.now(timezone.utc) + self.ahead - made) < LEEWAY

    def _has_digest(self, path, header):
        def md5(*parts):
            return hashlib.md5(":".join(parts).encode()).hexdigest()

        given = dict(re.findall(r'(\w+)="?([^",]*)', header))
        counted = (given.get("nc", ""), given.get("cnonce", ""), "auth")
        expected = md5(md5("viewer", "camera", self.password), "n0nce", *counted, md5("POST", path))
        return given.get("response") == expected


@contextmanager
def discoverable(monkeypatch, *cameras, noise=()):
    """A loopback address stands in for the multicast group. Gives the probes that it has heard.

    A camera is its XAddrs and its name. `noise` is sent in answer too.
    """
    heard = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            probe, link = ElementTree.fromstring(self.request[0]), self.request[1]
            kind = probe.findtext("s:Body/d:Probe/d:Types", namespaces=NAMESPACES)
            asked = probe.findtext("s:Header/a:MessageID", namespaces=NAMESPACES)
            matches = [_match(asked, *camera) for camera in cameras if kind == "dn:NetworkVideoTransmitter"]
            for answer in (*noise, *matches):
                link.sendto(answer, self.client_address)
            heard.append(kind)

    def send_and_wait(link, messages, send=discovery._send):
        """A round begins when its answers are there, however busy the machine is."""
        expected = len(heard) + len(messages)
        send(link, messages)
        wait_until(lambda: len(heard) >= expected)

    with socketserver.UDPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        monkeypatch.setattr(discovery, "GROUP", server.server_address)
        monkeypatch.setattr(discovery, "ROUND_S", 0.3)
        monkeypatch.setattr(discovery, "_send", send_and_wait)
        try:
            yield heard
        finally:
            server.shutdown()


def _match(asked, addresses, name):
    scopes = (
        f"onvif://www.onvif.org/{scope}" for scope in ("Profile/Streaming", f"name/{name}", "hardware/X1")
    )
    match = write("a", EndpointReference=write("a", Address=uuid.uuid5(uuid.NAMESPACE_URL, addresses).urn))
    match += write(
        "d", Types="dn:NetworkVideoTransmitter", Scopes=" ".join(scopes), XAddrs=addresses, MetadataVersion=1
    )
    header = write(
        "a",
        MessageID=uuid.uuid4().urn,
        RelatesTo=asked,
        To=f"{NAMESPACES['a']}/role/anonymous",
        Action=f"{NAMESPACES['d']}/ProbeMatches",
    )
    header += '<d:AppSequence InstanceId="1" MessageNumber="1"/>'
    return wrap(write("d", ProbeMatches=write("d", ProbeMatch=match)), header)
