"""Asking the local network which ONVIF cameras it has, by WS-Discovery. It sends a question, and no login."""

import socket
import time
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import ifaddr
from wsdiscovery import QName
from wsdiscovery.actions import constructProbe
from wsdiscovery.message import createSOAPMessage, parseSOAPMessage

from tiledet.errors import SourceError
from tiledet.files import name_cause

GROUP = ("239.255.255.250", 3702)  # no router passes it on
ROUNDS, ROUND_S = 3, 1.0  # a datagram may be lost, and a camera waits up to half a second before it answers
MAX_FOUND = 256
MAX_NAME = 64

# Cameras answer to the first, which ONVIF 1 defined, or to the second, which has replaced it.
_TYPES = (
    QName("http://www.onvif.org/ver10/network/wsdl", "NetworkVideoTransmitter", "dn"),
    QName("http://www.onvif.org/ver10/device/wsdl", "Device", "tds"),
)
_SCOPE = "onvif://www.onvif.org/"


class Found(NamedTuple):
    source: str  # without a login
    name: str
    model: str


def find_cameras() -> list[Found]:
    """In the order of their addresses. It takes `ROUNDS * ROUND_S`."""
    probes = [constructProbe([kind], None) for kind in _TYPES]
    asked = {probe.getMessageId() for probe in probes}
    found: dict[tuple[bytes, str], Found] = {}
    with socket.socket(type=socket.SOCK_DGRAM) as link:
        for _ in range(ROUNDS):
            _send(link, [createSOAPMessage(probe).encode() for probe in probes])
            deadline = time.monotonic() + ROUND_S
            while (left_s := deadline - time.monotonic()) > 0 and len(found) < MAX_FOUND:
                link.settimeout(left_s)
                with suppress(OSError):
                    answer, (sender, _) = link.recvfrom(65535)
                    if camera := _read_match(answer, sender, asked):
                        found[socket.inet_aton(sender), camera.source] = camera
    return [found[key] for key in sorted(found)]


def _send(link: socket.socket, messages: list[bytes]) -> None:
    """On each network, since cameras often have one of their own."""
    addresses = [each.ip for adapter in ifaddr.get_adapters() for each in adapter.ips if each.is_IPv4]
    failures = []
    for address in addresses:
        try:
            link.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton(str(address)))
            for message in messages:
                link.sendto(message, GROUP)
        except OSError as error:
            failures.append(name_cause(error))
    if failures and len(failures) == len(addresses):
        raise SourceError(f"Cannot search the network: {failures[-1]}.")


def _read_match(answer: bytes, sender: str, asked: set[str]) -> Found | None:
    """The host is the one that answered, whichever it names."""
    try:
        message = parseSOAPMessage(answer, sender)
        match = message.getProbeResolveMatches()[0]
        scopes = [scope.getValue() for scope in match.getScopes()]
        named = [urlsplit(each) for each in match.getXAddrs() if each.startswith("http://")]
        address = next((each for each in named if each.hostname == sender), named[0])
        port = "" if address.port in (None, 80) else f":{address.port}"
    except (AttributeError, LookupError, ValueError):  # anything on the network may answer, with anything
        return None
    if message.getRelatesTo() not in asked:
        return None

    def read_scope(kind: str) -> str:
        values = (each.removeprefix(f"{_SCOPE}{kind}/") for each in scopes if f"{_SCOPE}{kind}/" in each)
        return "".join(filter(str.isprintable, unquote(next(values, ""))))[:MAX_NAME]

    path = "" if address.path == "/onvif/device_service" else address.path
    return Found(f"onvif://{sender}{port}{path}", read_scope("name"), read_scope("hardware"))
