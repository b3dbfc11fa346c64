"""Whether a server is trusted, and which servers get a source's login. No other module decides either.

Python makes every connection that must be verified. FFmpeg is forbidden to, since what it checks depends on
its version and TLS library, and it forgets the settings between a playlist and its segments.
"""

import socket
import ssl
from urllib.parse import urlsplit

from tiledet.errors import SourceError
from tiledet.sources import reasons

REMEDY = "give --no-verify-tls, or set verify_tls to false"

_ENCRYPTED = ("https", "rtsps", "rtmps", "tls")
# FFmpeg's protocols in which a server shows no certificate. Some pass on only a whitelist, and no blacklist.
_PLAIN = (
    "tcp,udp,udplite,sctp,unix,rtp,srtp,srt,rist,zmq,http,httpproxy,crypto,data,ftp,smb,mmsh,mmst,"
    "rtsp,rtmp,rtmpe,rtmpt,rtmpte,ffrtmphttp,ffrtmpcrypt"
)
_WEB = "http,tcp,httpproxy,crypto,data"


class UntrustedError(SourceError):
    """The server was refused, and was sent nothing."""


def make_context(verify_tls: bool) -> ssl.SSLContext:
    """The system's authorities vouch for a server, or those in the file that SSL_CERT_FILE names."""
    if verify_tls:
        return ssl.create_default_context()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    # Whoever takes any certificate gains nothing by refusing an old camera's ciphers.
    context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
    context.set_ciphers("DEFAULT:@SECLEVEL=0")
    context.options |= 0x4  # OP_LEGACY_SERVER_CONNECT, which Python names from 3.12
    return context


def connect(url: str, default_port: int, verify_tls: bool, timeout_s: float) -> socket.socket:
    """Raises `OSError`, which `explain` puts into words."""
    parts = urlsplit(url)
    link = socket.create_connection((parts.hostname, parts.port or default_port), timeout_s)
    if parts.scheme not in _ENCRYPTED:
        return link
    with link:
        return make_context(verify_tls).wrap_socket(link, server_hostname=parts.hostname)


def choose_ffmpeg_options(scheme: str, verify_tls: bool) -> dict[str, str]:
    """The list holds for all that FFmpeg opens on the way, after a redirect or from a list."""
    if scheme in ("http", "https"):  # the answer may be a list of any kind, such as SDP or DASH
        allowed = {"protocol_whitelist": _WEB if verify_tls else f"{_WEB},https,tls"}
        return allowed if verify_tls else allowed | {"tls_verify": "0"}
    return {"protocol_whitelist": _PLAIN} if verify_tls else {"tls_verify": "0"}


def may_log_in(source: str, url: str) -> bool:
    """Whether a source's login goes on to where it leads: to its own host, and never out of encryption."""
    given, met = urlsplit(source), urlsplit(url)
    return met.hostname == given.hostname and (met.scheme in _ENCRYPTED or given.scheme not in _ENCRYPTED)


def explain_withheld_login(url: str) -> UntrustedError:
    parts = urlsplit(url)
    return UntrustedError(
        f"{reasons.LEADS_ELSEWHERE} {parts.scheme}://{parts.netloc.rpartition('@')[2]}, which is another "
        "host or not encrypted, and so is not given the login. "
        "If you trust it, give its address as the source"
    )


def explain(error: OSError, timeout_s: float) -> SourceError:
    if isinstance(error, ssl.SSLCertVerificationError):
        cause = error.verify_message.rstrip(".")
        return UntrustedError(f"{reasons.UNTRUSTED} ({cause}). To accept any, {REMEDY}")
    if isinstance(error, ssl.SSLError):
        return UntrustedError(f"{reasons.NO_ENCRYPTION}. Check the port. For an old camera, {REMEDY}")
    if isinstance(error, socket.gaierror):
        return SourceError(reasons.UNKNOWN_HOST)
    if isinstance(error, TimeoutError):
        return SourceError(f"{reasons.SILENT} for {timeout_s:g} s")
    return SourceError(error.strerror or "it closed the connection")
