"""Telling systemd how the daemon is: its `sd_notify` protocol, one datagram a message."""

import logging
import os
import socket

log = logging.getLogger(__name__)


def notify(**fields: object) -> None:
    """Does nothing outside a `Type=notify` unit."""
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    lines = (f"{key}={' '.join(str(value).split())}" for key, value in fields.items())
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.setblocking(False)
        try:
            channel.sendto("\n".join(lines).encode(), "\0" + address[1:] if address[0] == "@" else address)
        except OSError as error:
            log.debug("systemd did not take a message: %s", error)


def watchdog_s() -> float:
    """How long systemd waits for a ping from this process; 0 if it expects none."""
    period_us, pid = os.environ.get("WATCHDOG_USEC"), os.environ.get("WATCHDOG_PID")
    return int(period_us) / 1e6 if period_us and pid in (None, str(os.getpid())) else 0.0
