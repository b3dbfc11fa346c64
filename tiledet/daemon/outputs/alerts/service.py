"""One of Apprise's URLs, with a thread of its own, so that a dead service holds up no other."""

import logging
import tempfile
import threading
import time
from contextlib import ExitStack
from datetime import date, datetime, timezone
from typing import Any, NamedTuple

from tiledet.daemon.outputs.alerts.exchanges import Exchange, Outcome, watch
from tiledet.daemon.outputs.delivery import Delivery, Ledger
from tiledet.daemon.problems import Trouble
from tiledet.errors import SettingError

log = logging.getLogger(__name__)

MAX_WAITING = 20  # a megabyte of pictures, and as many as a phone should get at once
RETRY_S = (2.0, 10.0, 30.0, 60.0)  # the pauses between attempts: a router's restart fits in their sum
ANSWER_S = 25.0  # Apprise's own 4 s are too few for a picture. Two of these fit its limit for a whole alert
NTFY_DAILY, NTFY_WARNING = 250, 225  # ntfy.sh's messages a day without an account, and when to say so

_TURN_S = 1.0  # an idle thread looks for losses to log this often
_REMEDIES: dict[Outcome | None, str] = {
    Outcome.OVER_LIMIT: "it takes no more for now. Raise cooldown_s, or choose fewer classes or zones",
    Outcome.UNTRUSTED: "its certificate is not trusted. To accept any, add ?verify=no to the URL",
}


class Alert(NamedTuple):
    title: str
    body: str
    picture: bytes | None


class Service(threading.Thread):
    def __init__(self, url: str, number: int) -> None:
        import apprise  # here, since only a daemon with [notify] should pay for its many plugins

        super().__init__(name="tiledet-alerts", daemon=True)
        logging.getLogger("apprise").propagate = False  # it quotes parts of URLs, which are secrets
        logging.getLogger("urllib3").propagate = False  # and this quotes them whole
        # With no icon, which the phone would fetch from Apprise's site for each alert.
        asset = apprise.AppriseAsset(app_id="tiledet", async_mode=False, image_url_mask="", image_url_logo="")
        self._apprise = apprise.Apprise(asset=asset)
        if not self._apprise.add(url):
            raise SettingError(f"Apprise does not accept URL {number}: `apprise --details` lists the forms.")
        self._plugin = plugin = self._apprise[0]
        if "rto=" not in url:
            plugin.socket_read_timeout = ANSWER_S
        self._title = f"URL {number} of [notify] ({plugin.service_name})"
        self.ledger = Ledger[Alert]("Alerts", self._title, MAX_WAITING)
        self._trouble = Trouble(f"Alerts reach {self._title} again.")
        self._pictures = Trouble(f"{self._title} takes pictures again.")
        self._sent_on: tuple[date | None, int] = None, 0
        self._news, self._closing = threading.Event(), threading.Event()

    @property
    def problem(self) -> str | None:
        return " ".join(filter(None, (self._trouble.problem, self.ledger.problem))) or None

    def add(self, alert: Alert) -> None:
        self.ledger.add(alert)
        self._news.set()

    def close(self, timeout_s: float) -> None:
        self._closing.set()
        self._news.set()
        self.join(timeout_s)
        self.ledger.close()

    def run(self) -> None:
        while True:
            self._news.clear()
            is_closing = self._closing.is_set()
            if due := self.ledger.list_due():
                self._deliver(due[0])
            elif is_closing:
                return
            else:
                self._news.wait(_TURN_S)

    def _deliver(self, delivery: Delivery[Alert]) -> None:
        """It is sent again only while it has surely not arrived."""
        alert, pauses_s = self._warn_of_limit(delivery.content), list(RETRY_S)
        failures: list[Outcome] = []
        while delivery in self.ledger.list_due() and self.ledger.take(delivery):
            is_sent, exchanges = self._send(alert)
            if is_sent or any(map(_may_have_arrived, exchanges)):
                self._conclude(delivery, alert, is_sent, exchanges)
                return
            delivery.is_out = False
            failures += [exchange.outcome for exchange in exchanges]
            if alert.picture and _is_picture_in_doubt(failures):
                alert = alert._replace(picture=None)
                continue
            remedy = _REMEDIES.get(failures[-1] if failures else None, "`apprise -vv -b test URL` shows why")
            self._trouble.set(f"Alerts do not reach {self._title}: {remedy}.")
            if not pauses_s or self._closing.wait(pauses_s.pop(0)):
                break
            if not failures and len(pauses_s) == 1:  # it never got to send, perhaps for the picture
                alert = alert._replace(picture=None)
        self.ledger.end(delivery, self.ledger.never_reached)

    def _conclude(
        self, delivery: Delivery[Alert], sent: Alert, is_sent: bool, exchanges: list[Exchange]
    ) -> None:
        self._trouble.set(None)
        of_text = {exchange.outcome for exchange in exchanges if exchange.has_text}
        has_failure = any(exchange.outcome != Outcome.ACCEPTED for exchange in exchanges)
        if is_sent or (sent.picture and of_text == {Outcome.ACCEPTED} and has_failure):
            self.ledger.end(delivery)
            if delivery.content.picture:
                remark = (
                    f"{self._title} took an alert without its picture. If it takes none, set picture = false."
                )
                self._pictures.set(None if is_sent and sent.picture else remark)
        elif of_text <= {Outcome.ACCEPTED, Outcome.UNANSWERED}:
            self.ledger.end(delivery, f"{self._title} was sent, but did not confirm", is_lost=False)
        else:
            self.ledger.end(delivery, f"reached only some recipients of {self._title}")

    def _send(self, alert: Alert) -> tuple[bool, list[Exchange]]:
        started_s = time.monotonic()
        with ExitStack() as stack, watch() as exchanges:
            attachment = _attach(alert.picture, stack) if alert.picture else None
            # As plain text, which Apprise escapes for the services that take HTML or Markdown.
            is_sent = bool(
                self._apprise.notify(alert.body, alert.title, body_format="text", attach=attachment)
            )
        if not exchanges and time.monotonic() - started_s >= self._plugin.socket_read_timeout:
            return is_sent, [Exchange(Outcome.UNANSWERED, False)]  # by a protocol that is not watched
        return is_sent, exchanges

    def _warn_of_limit(self, alert: Alert) -> Alert:
        """On the phone itself, where the silence would otherwise be taken for a quiet evening."""
        today = datetime.now(timezone.utc).date()
        count = 1 + (self._sent_on[1] if self._sent_on[0] == today else 0)
        self._sent_on, plugin = (today, count), self._plugin
        is_limited = plugin.service_name == "ntfy" and (plugin.mode == "cloud" or plugin.host == "ntfy.sh")
        if not is_limited or plugin.user or plugin.token or count < NTFY_WARNING:
            return alert
        warning = (
            f"This is alert {count} today, and ntfy.sh takes {NTFY_DAILY}. Raise cooldown_s to get fewer."
        )
        return alert._replace(body=f"{alert.body}\n{warning}")


def _may_have_arrived(exchange: Exchange) -> bool:
    if exchange.outcome == Outcome.UNANSWERED:
        return not exchange.is_aside
    return exchange.outcome == Outcome.ACCEPTED and exchange.has_text


def _is_picture_in_doubt(outcomes: list[Outcome]) -> bool:
    """It may be what is refused, or have come by itself. A service that is busy gets it a second time."""
    is_met = bool({Outcome.REFUSED, Outcome.UNANSWERED, Outcome.ACCEPTED}.intersection(outcomes))
    return is_met or outcomes.count(Outcome.BUSY) > 1


def _attach(jpeg: bytes, stack: ExitStack) -> Any:
    """As a file, since many plugins open an attachment by its path. None if the disk is full."""
    from apprise.attachment.file import AttachFile

    try:
        file = stack.enter_context(tempfile.NamedTemporaryFile(suffix=".jpg", buffering=0))  # noqa: SIM115
        is_whole = file.write(jpeg) == len(jpeg)
    except OSError:
        is_whole = False
    if not is_whole:
        log.warning("An alert goes without its picture, for which the temporary folder has no room.")
    return AttachFile(file.name, name="arrival.jpg", mimetype="image/jpeg") if is_whole else None
