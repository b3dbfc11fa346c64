"""An alert arrives once. Apprise's real plugins talk to mock services."""

import base64
import email
import json
import socketserver
import ssl
import tempfile
import threading
from contextlib import contextmanager, suppress
from datetime import datetime
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.parse import unquote_to_bytes, urlsplit

import pytest
import requests

from tests.conftest import SAMPLE, wait_until
from tests.daemon.conftest import make_event
from tests.support.servers import free_port, http_server, make_certificate
from tiledet.daemon.config.tables import NotifyConfig
from tiledet.daemon.outputs.alerts import service as service_module
from tiledet.daemon.outputs.alerts.rules import Alerts

PICTURE = SAMPLE.read_bytes()[:3000]
ANSWER = {  # with what any of the services is expected to say
    **dict.fromkeys(("id", "iden", "file_name", "file_type", "event_id"), "1"),
    **dict.fromkeys(("file_url", "upload_url"), "https://upload.example/"),
    "content_uri": "mxc://matrix.example/1",
    "room_id": "!room:matrix.example",
    "user_id": "@me:matrix.example",
    "home_server": "matrix.example",
    "access_token": "token",
    "ok": True,
}
SERVICES = {
    "form": "form://form.example/",
    "apprise": "apprise://apprise.example/key",
    "ntfy": "ntfys://ntfy.sh/topic",
    "matrix": "matrix://me:password@matrix.example/#room?discovery=no&e2ee=no",
    "pushbullet": "pbul://o.token",
    "mastodon": "mastodons://token@mastodon.example",
    "mailgun": "mailgun://me@mail.example/key/you@mail.example",
    "ses": "ses://me@mail.example/AKIAIOSFODNN7/secretsecret/us-east-1/you@mail.example",
    "pushover": f"pover://{'u' * 30}@{'t' * 30}",
    "telegram": "tgram://123456789:token/1234",
    "discord": f"discord://{'1' * 24}/{'t' * 64}",
}
HANG, HANG_UP = "hang", "hang up"


@pytest.fixture(autouse=True)
def haste(monkeypatch):
    monkeypatch.setattr(service_module, "RETRY_S", [0.01] * 4)
    monkeypatch.setattr("apprise.URLBase.throttle", lambda *_, **__: None)


def unpack(raw):
    """A request or mail, and all that may lie in it under one or two of the usual encodings."""
    plain = unquote_to_bytes(raw)
    with suppress(ValueError):
        plain += base64.b64decode(plain.partition(b"RawMessage.Data=")[2].partition(b"&")[0])
    for start in (plain.find(b"Content-Type: multipart"), plain.find(b"Content-Type: text/")):
        parts = email.message_from_bytes(plain[start:]).walk()
        plain += b"".join(part.get_payload(decode=True) or b"" for part in parts)
    plain = raw + plain
    return SimpleNamespace(raw=raw, text=b"Arrived" in plain, picture=PICTURE in plain)


@pytest.fixture
def service(monkeypatch):
    """Every request comes here, whatever its host. `decide` gives its status, and `got` has those taken."""
    mock, over = SimpleNamespace(got=[], asked=[], decide=lambda request: 200), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = unpack(
                self.path.encode() + b" " + self.rfile.read(int(self.headers["Content-Length"] or 0))
            )
            mock.asked.append(request)
            if (status := mock.decide(request)) in (200, 504, HANG, HANG_UP):
                mock.got.append(request)
            if status == HANG:
                over.wait(60)
            elif status != HANG_UP:
                self.wfile.write(f"HTTP/1.0 {status} Said\r\n\r\n{json.dumps(ANSWER)}".encode())

        do_GET = do_PUT = do_POST

    def send_here(session, request, **options):
        request.url = urlsplit(request.url)._replace(scheme="http", netloc=urlsplit(base).netloc).geturl()
        return send(session, request, **options | {"proxies": {}})

    send = requests.Session.send
    monkeypatch.setattr(requests.Session, "send", send_here)
    with http_server(Handler) as base:
        yield mock
        over.set()


def alert(url, count=1):
    """Send, and wait until each record has ended."""
    alerts = Alerts(NotifyConfig(urls=[url], cooldown_s=0))
    alerts.start()
    for _ in range(count):
        alerts.add_event(make_event(snapshot=PICTURE))
        wait_until(lambda: not alerts._services[0].ledger.list_due())
    alerts.close(60)
    return alerts


def count(requests):
    return sum(each.text for each in requests), sum(each.picture for each in requests)


@pytest.mark.parametrize("name", SERVICES)
def test_each_kind_of_service_gets_the_text_and_the_picture_once(service, name):
    assert alert(SERVICES[name]).problem is None
    assert count(service.got) == (1, 1)


@pytest.mark.parametrize("status", [400, 500])
@pytest.mark.parametrize("name", SERVICES)
def test_a_service_that_refuses_pictures_gets_the_text_once(service, name, status, caplog):
    service.decide = lambda request: status if request.picture else 200
    alerts = alert(SERVICES[name])
    assert (count(service.got), alerts.lost_events, alerts.problem) == ((1, 0), 0, None)
    assert count(service.asked)[1] <= 2 and "without its picture" in caplog.text


@pytest.mark.parametrize(
    ("name", "silence"),
    [("ntfy", HANG), ("ses", HANG), ("matrix", HANG_UP), ("discord", HANG_UP), ("form", 504)],
)
def test_a_service_that_takes_an_alert_and_does_not_answer_gets_it_once(service, name, silence, monkeypatch):
    monkeypatch.setattr(service_module, "ANSWER_S", 0.3 if silence == HANG else 60)
    service.decide = lambda request: silence if request.text else 200
    alerts = alert(SERVICES[name])
    assert wait_until(lambda: count(service.got)[0]) == 1
    assert alerts.lost_events == 0 and "did not confirm: 1" in alerts.problem


def test_the_text_follows_a_picture_that_was_never_confirmed(service):
    service.decide = lambda request: HANG_UP if request.picture else 200
    assert alert(SERVICES["matrix"]).problem is None
    assert count(service.got) == (1, 1)


def test_a_service_that_is_busy_once_still_gets_the_picture(service):
    service.decide = lambda request: 503 if len(service.asked) == 1 else 200
    assert alert(SERVICES["ntfy"]).problem is None
    assert count(service.got) == (1, 1)


def test_one_recipients_refusal_repeats_nothing_for_the_other(service):
    service.decide = lambda request: 403 if b"second" in request.raw else 200
    alerts = alert("ntfys://ntfy.sh/first/second")
    assert count(service.got)[0] == 1 and "reached only some recipients" in alerts.problem


def test_a_limit_is_told_on_the_phone_and_then_in_the_health(service, monkeypatch):
    monkeypatch.setattr(service_module, "NTFY_WARNING", 2)
    monkeypatch.setattr(service_module, "datetime", SimpleNamespace(now=lambda _: datetime(2031, 5, 17)))
    service.decide = lambda request: 200 if len(service.got) < 2 else 429
    alerts = alert(SERVICES["ntfy"], 3)
    assert [b"alert+2+today" in each.raw for each in service.got] == [False, True]
    assert alerts.lost_events == 1 and "Raise cooldown_s" in alerts.problem


def test_a_full_disk_costs_only_the_picture(service, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert alert(SERVICES["form"]).lost_events == 0
    assert count(service.got) == (1, 0)


def test_a_service_that_cannot_be_reached_or_trusted_is_told_of(tmp_path):
    assert alert(f"json://127.0.0.1:{free_port()}").lost_events == 1
    with http_server(BaseHTTPRequestHandler, make_certificate(tmp_path)) as base:
        assert "certificate is not trusted" in alert(base.replace("https", "jsons")).problem


@contextmanager
def mail_server(decide=lambda mail: "250 OK", certificate=None):
    """With a certificate it offers STARTTLS. An answer of None hangs up."""
    mock = SimpleNamespace(got=[], logins=0)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                self.talk(self.request, "220 Hello")

        def talk(self, link, greeting=None):
            with link, link.makefile("rb") as lines:
                answer = greeting
                while link.sendall(f"{answer}\r\n".encode() if answer else b"") or (line := lines.readline()):
                    verb = line[:4].upper()
                    mock.logins += verb == b"AUTH"
                    answers = {b"EHLO": "250-Hello\r\n250-STARTTLS\r\n250 AUTH PLAIN", b"AUTH": "235 OK"}
                    answer = answers.get(verb, "250 OK")
                    if verb == b"STAR":
                        link.sendall(b"220 Go on\r\n")
                        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                        context.load_cert_chain(*certificate)
                        return self.talk(context.wrap_socket(link, server_side=True))
                    if verb == b"DATA":
                        link.sendall(b"354 Go on\r\n")
                        mail = unpack(b"".join(iter(lines.readline, b".\r\n")))
                        answer = decide(mail)
                        mock.got += [mail] * (answer in (None, "250 OK"))
                        if answer is None:
                            break
            return None

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        mock.url = f"mailto://me:password@127.0.0.1:{server.server_address[1]}"
        mock.url += "?from=me@mail.example&to=you@mail.example" + "&mode=starttls" * bool(certificate)
        try:
            yield mock
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("decide", "counts"),
    [
        (lambda mail: "250 OK", (1, 1)),
        (lambda mail: "552 Too large" if mail.picture else "250 OK", (1, 0)),
        (lambda mail: None, (1, 1)),
    ],
    ids=["taken", "too large", "never confirmed"],
)
def test_a_mail_comes_once(decide, counts):
    with mail_server(decide) as server:
        assert alert(server.url).lost_events == 0
    assert count(server.got) == counts


def test_an_unverified_mail_server_gets_no_password(tmp_path):
    with mail_server(certificate=make_certificate(tmp_path)) as server:
        assert (alert(server.url).lost_events, server.logins) == (1, 0)
        assert (alert(f"{server.url}&verify=no").lost_events, server.logins) == (0, 1)
