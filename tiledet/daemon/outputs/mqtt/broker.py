"""The connection to the MQTT broker. paho keeps it up, and one thread of ours empties the outbox into it."""

import logging
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from tiledet.daemon.config.tables import MqttConfig
from tiledet.daemon.outputs.mqtt.outbox import OFFLINE, Outbox
from tiledet.daemon.outputs.mqtt.topics import Topics
from tiledet.daemon.problems import Trouble
from tiledet.errors import SettingError

log = logging.getLogger(__name__)

KEEPALIVE_S = 10  # a silent broker is noticed in twice this, and the broker sends our will in 1.5 times
CONNECT_S = 4.0
RETRY_S = (1, 4)  # paho's shortest and longest pause between attempts
WAKE_S = 0.1  # how soon a wait notices that the connection has gone, or that the daemon is stopping


class Broker(threading.Thread):
    def __init__(
        self,
        config: MqttConfig,
        topics: Topics,
        outbox: Outbox,
        on_message: Callable[[MQTTMessage], None],
        on_ready: Callable[[bool], None],
    ) -> None:
        """`on_ready` comes once what is retained has been heard, and is told whether the broker was away."""
        super().__init__(name="tiledet-mqtt", daemon=True)
        self._config, self._topics, self._outbox = config, topics, outbox
        self._on_message, self._on_ready = on_message, on_ready
        self._tls = tls_context(config)
        self.trouble = Trouble(
            f"Connected to the MQTT broker at {config.address}, under {topics.root}.",
            f"Connecting to the MQTT broker at {config.address}.",
        )
        self._refused = self._was_away = False
        self.connected, self._closing, self._abandoned = (threading.Event() for _ in range(3))

    def close(self, timeout_s: float) -> None:
        """Send what waits. If the broker does not answer in time, the last will says `offline` for us."""
        self._closing.set()
        self._outbox.news.set()
        self.join(timeout_s)
        self._abandoned.set()
        self._outbox.ledger.close()

    def run(self) -> None:
        """paho reconnects by itself, but then replays whatever was unconfirmed, however old it has grown.

        So a client that holds such messages is replaced, and the outbox decides what is still worth sending.
        """
        while not self._abandoned.is_set():
            client = self._make_client()
            client.loop_start()
            self._send(client)
            client.on_disconnect = None
            client.disconnect()
            client.loop_stop()
            self.connected.clear()
            if self._closing.wait(RETRY_S[0]):
                return

    def _send(self, client: Client) -> None:
        """One batch is out at a time, which bounds the client's own queue."""
        while self._wait_for_connection():
            closing = self._closing.is_set()
            batch, is_whole = self._outbox.take(closing), True
            receipts = [client.publish(each.topic, each.payload, 1, each.delivery is None) for each in batch]
            for (_, _, delivery), receipt in zip(batch, receipts, strict=True):
                is_whole = is_whole and self._wait_for_receipt(receipt)
                if delivery and is_whole:
                    self._outbox.confirm(delivery)
                elif delivery:
                    delivery.is_out = False  # it goes again, unless its echo comes first
            if closing or not is_whole:
                return
            self._outbox.news.wait(WAKE_S)

    def _wait_for_connection(self) -> bool:
        while not self.connected.wait(WAKE_S) and not self._closing.is_set():
            self._outbox.ledger.list_due()  # which tells of those that grow too old
        return self.connected.is_set()

    def _wait_for_receipt(self, info: MQTTMessageInfo) -> bool:
        while not (info.rc or info.is_published() or self._abandoned.is_set()) and self.connected.is_set():
            info.wait_for_publish(WAKE_S)
        return not info.rc and info.is_published()

    def _make_client(self) -> Client:
        # The same id at every start makes the broker drop our dead connection, and its will, at once.
        # The session lasts, so that the broker keeps the echoes of events whose receipts were cut off.
        client = Client(CallbackAPIVersion.VERSION2, client_id=self._topics.node_id, clean_session=False)
        client.connect_timeout = CONNECT_S
        client.suppress_exceptions = True  # of our callbacks: a strange message must not end paho's thread
        client.reconnect_delay_set(*RETRY_S)
        client.will_set(self._topics.availability(), OFFLINE, qos=1, retain=True)
        if username := self._config.username:
            password = self._config.password
            client.username_pw_set(username, password.get_secret_value() if password else None)
        if self._tls:
            client.tls_set_context(self._tls)
        client.on_socket_open = _send_without_delay
        client.on_connect = self._on_connect
        client.on_unsubscribe = self._on_unsubscribe
        client.on_connect_fail = self._on_connect_fail
        client.on_disconnect = self._on_disconnect
        client.on_message = lambda _client, _userdata, message: self._on_message(message)
        client.connect_async(*self._config.address, keepalive=KEEPALIVE_S)
        return client

    def _on_connect(self, client: Client, _userdata: Any, _flags: Any, reason: ReasonCode, _: Any) -> None:
        self._refused = reason.is_failure
        if self._refused:
            self._complain(f"refused the connection ({reason}): check username and password")
            return
        topics = self._topics
        commands = [topics.command_filter] * self._config.commands  # at QoS 0, so that none is kept for later
        # Look once at what is retained under our name: how the last run ended, and what it has left behind.
        once_only = [topics.pairing, *topics.own_filters]  # first, as a broker may cut a long list short
        client.subscribe(
            [(topics.events_filter, 1), *((each, 0) for each in (topics.birth, *commands, *once_only))]
        )
        client.unsubscribe(once_only)

    def _on_unsubscribe(self, *_: Any) -> None:
        self._on_ready(self._was_away)
        self._outbox.resend_state()
        self.trouble.set(None)
        self.connected.set()

    def _on_connect_fail(self, *_: Any) -> None:
        error = sys.exc_info()[1]  # paho passes no cause, but calls this while it handles the error
        if isinstance(error, ssl.SSLCertVerificationError):
            self._complain(f"is not trusted ({error.verify_message.rstrip('.')}): check host and ca_file")
        else:
            cause = getattr(error, "strerror", None) or error
            self._complain(f"cannot be reached ({cause}): check that it is running, and its port and tls")

    def _on_disconnect(self, *_: Any) -> None:
        if self.connected.is_set():
            self._complain("broke off or fell silent. If this repeats, see that no two daemons share a node")
        elif not self._refused:
            self._complain("does not answer: check that it is running, and port and tls")
        self.connected.clear()

    def _complain(self, cause: str) -> None:
        self._was_away = True
        self.trouble.set(f"The MQTT broker at {self._config.address} {cause}.")


def tls_context(config: MqttConfig) -> ssl.SSLContext | None:
    if not config.tls:
        return None
    try:
        context = ssl.create_default_context(cafile=config.ca_file)
        if config.cert_file:
            context.load_cert_chain(config.cert_file, config.key_file, password=lambda: b"")
    except OSError as error:
        raise SettingError(
            f"Cannot load the certificates ({error.strerror}): give unencrypted PEM files."
        ) from None
    return context


def _send_without_delay(_client: Client, _userdata: Any, connection: Any) -> None:
    """Or an event would wait 40 ms for the broker to acknowledge its picture."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
