"""The connection to the broker. One thread owns it; cameras only ever touch the outbox."""

import json
import socket
import ssl
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from tiledet.daemon.config.tables import MqttConfig
from tiledet.daemon.events import Counts, Event, Tally
from tiledet.daemon.outputs.outbox import OFFLINE, ONLINE, Message, Outbox
from tiledet.daemon.outputs.topics import Topics
from tiledet.daemon.trouble import Trouble
from tiledet.errors import SettingError

KEEPALIVE_S = 10
CONNECT_S = 4.0
RETRY_S = (0.25, 0.5, 1.0, 2.0, 4.0)
STEADY_S = 10.0  # a connection that lasted this long begins the back-off anew
POLL_S = 0.02


class BrokerError(Exception):
    """The cause and the remedy, as the end of a sentence."""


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


class Mqtt:
    def __init__(self, config: MqttConfig, node: str, cameras: Mapping[str, Sequence[Tally]]) -> None:
        self.topics = topics = Topics(config.topic_prefix, config.node or node, config.discovery_prefix)
        self.outbox = Outbox()
        self._config = config
        self._tls = tls_context(config)
        self._trouble = Trouble(
            f"Connected to the MQTT broker at {config.address}, under {topics.root}.",
            f"Connecting to the MQTT broker at {config.address}.",
        )
        self._count_topics = {name: {t: topics.count(name, t) for t in cameras[name]} for name in cameras}
        state = {topics.availability(): ONLINE} | {topics.availability(name): OFFLINE for name in cameras}
        for name, tallies in cameras.items() if config.discovery else ():
            state |= topics.discovery(name, tallies)
        self.outbox.set_state(state)
        self._own = {*state, *map(topics.snapshot, cameras)}
        self._own.update(*(counts.values() for counts in self._count_topics.values()))
        self._unconfirmed: list[tuple[Message, MQTTMessageInfo]] = []
        self._refusal: ReasonCode | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="tiledet-mqtt", daemon=True)

    @property
    def problem(self) -> str | None:
        return self._trouble.problem

    @property
    def lost_events(self) -> int:
        return self.outbox.lost_events

    def start(self) -> None:
        self._thread.start()

    def set_counts(self, camera: str, counts: Counts | None) -> None:
        """None for a blind camera, whose counts then stay as they were: it is unavailable, not empty."""
        state = {self._count_topics[camera][tally]: str(count) for tally, count in (counts or {}).items()}
        self.outbox.set_state(
            state | {self.topics.availability(camera): OFFLINE if counts is None else ONLINE}
        )

    def add_event(self, event: Event) -> None:
        if event.event_type == "arrival" and event.snapshot:
            self.outbox.set_state({self.topics.snapshot(event.camera): event.snapshot})
        self.outbox.add_event(self.topics.events(event.camera), json.dumps(event.to_dict()))

    def close(self, timeout_s: float) -> None:
        """If the broker does not answer in time, the last will says `offline` for us."""
        self._closing.set()
        self._thread.join(timeout_s)

    def _run(self) -> None:
        failures = 0
        while not self._closing.is_set():
            began = time.monotonic()
            try:
                self._session()
            except Exception as error:  # whatever the client makes of a strange peer, try again
                self._trouble.set(f"The MQTT broker at {self._config.address} {_explain(error)}.")
                failures = 0 if time.monotonic() - began > STEADY_S else failures + 1
                self._closing.wait(RETRY_S[min(failures, len(RETRY_S) - 1)])

    def _session(self) -> None:
        """A new client each time, so that it holds no queue of old state to replay."""
        client = self._client()
        try:
            self._connect(client)
            while not self._closing.is_set():
                self._turn(client)
            self.outbox.set_state(
                {self.topics.availability(camera): OFFLINE for camera in self._count_topics}
            )
            self.outbox.set_state({self.topics.availability(): OFFLINE})
            while self._turn(client):
                pass
            client.disconnect()
        finally:
            self.outbox.put_back(message for message, info in self._unconfirmed if not _confirmed(info))
            self._unconfirmed = []
            if (connection := client.socket()) is not None:
                connection.close()

    def _client(self) -> Client:
        # The same id at every start makes the broker drop our dead connection, and its will, at once.
        client = Client(CallbackAPIVersion.VERSION2, client_id=self.topics.node_id)
        client.connect_timeout = CONNECT_S
        client.will_set(self.topics.availability(), OFFLINE, qos=1, retain=True)
        if username := self._config.username:
            password = self._config.password
            client.username_pw_set(username, password.get_secret_value() if password else None)
        if self._tls:
            client.tls_set_context(self._tls)
        client.on_socket_open = _send_at_once
        client.on_connect = self._on_connect
        client.on_message = self._on_message
        return client

    def _connect(self, client: Client) -> None:
        self._refusal = None
        client.connect(*self._config.address, keepalive=KEEPALIVE_S)
        deadline = time.monotonic() + CONNECT_S
        while not client.is_connected():
            failed = client.loop(POLL_S)
            if self._refusal is not None:
                raise BrokerError(f"refused the connection ({self._refusal}): check username and password")
            if failed or time.monotonic() > deadline:
                raise BrokerError("does not answer: check that it is running, and port and tls")
        # Look once at what is retained under our name, to erase what an earlier configuration left.
        client.subscribe([(topic, 0) for topic in (self.topics.birth, *self.topics.own_filters)])
        client.unsubscribe(self.topics.own_filters)
        self.outbox.resend_state()
        self._trouble.set(None)

    def _turn(self, client: Client) -> bool:
        """Whether anything is on its way. One batch is out at a time, which bounds the client's own queue."""
        if all(_confirmed(info) for _, info in reversed(self._unconfirmed)):
            self._unconfirmed = [
                (m, client.publish(m.topic, m.payload, 1, m.retain)) for m in self.outbox.take()
            ]
        if client.loop(POLL_S):
            raise BrokerError(
                "broke off or fell silent. If this repeats, see that no two daemons share a node"
            )
        return bool(self._unconfirmed)

    def _on_connect(
        self, client: Client, userdata: Any, flags: Any, reason: ReasonCode, properties: Any
    ) -> None:
        self._refusal = reason if reason.is_failure else None

    def _on_message(self, client: Client, userdata: Any, message: MQTTMessage) -> None:
        if message.topic == self.topics.birth:
            if message.payload == ONLINE.encode() and not message.retain:
                self.outbox.resend_state()
        elif message.retain and message.topic not in self._own and self.topics.is_ours(message.topic):
            self.outbox.erase(message.topic)


def _send_at_once(client: Client, userdata: Any, connection: Any) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _confirmed(info: MQTTMessageInfo) -> bool:
    return not info.rc and info.is_published()


def _explain(error: Exception) -> str:
    if isinstance(error, BrokerError):
        return str(error)
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"is not trusted ({error.verify_message.rstrip('.')}): check host and ca_file"
    cause = getattr(error, "strerror", None) or error
    return f"cannot be reached ({cause}): check that it is running, and its port and tls"
