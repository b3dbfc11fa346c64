import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest

from tests.conftest import wait_until
from tests.daemon.conftest import ODD_LABEL, ODD_NAME, make_event
from tests.support.servers import http_server
from tiledet.daemon.config.tables import NotifyConfig
from tiledet.daemon.outputs.alerts import service as service_module
from tiledet.daemon.outputs.alerts.rules import Alerts
from tiledet.errors import SettingError


@contextmanager
def phone():
    """A service that keeps what it is sent. It can be made to refuse, or to hang."""
    service = SimpleNamespace(got=[], asked=False, status=200, awake=threading.Event())
    service.awake.set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), service.status
            service.asked = True
            service.awake.wait(60)
            if status == 200:
                service.got.append(body)
            self.send_response(status)
            self.end_headers()

    with http_server(Handler) as url:
        service.url = url.replace("http", "json") + "/s3cr3t?rto=60"
        yield service
        service.awake.set()


@contextmanager
def alerting(*services, labels=None, **settings):
    """On leaving, all that waited has been sent."""
    alerts = Alerts(NotifyConfig(urls=[service.url for service in services], **settings), labels)
    alerts.start()
    yield alerts
    alerts.close(60)


def test_a_visit_gives_one_alert_with_its_picture_and_names_as_text():
    arrival = make_event(camera=ODD_NAME, label=ODD_LABEL)
    later = [{"zone": "gate"}, {"event_type": "departure", "zone": "gate"}, {"event_type": "departure"}]
    with phone() as service, alerting(service, cooldown_s=0, page_url="http://shed.example:8080/") as alerts:
        alerts.add_event(arrival)
        for change in later:
            alerts.add_event(make_event(**vars(arrival) | change))
    [alert] = service.got
    assert alert["title"] == f"{ODD_LABEL} at {ODD_NAME}"
    assert alert["message"].endswith(f"http://shed.example:8080/#visit={arrival.object_id}")
    assert base64.b64decode(alert["attachments"][0]["base64"]) == arrival.snapshot


def test_alerts_are_chosen_by_camera_zone_and_class():
    chosen = {"cameras": ["yard"], "zones": ["gate", "door"], "labels": {"person"}, "picture": False}
    with phone() as service, alerting(service, cooldown_s=0, **chosen) as alerts:
        for other in ({"camera": "barn"}, {"zone": None}, {"zone": "road"}, {"label": "cat"}):
            alerts.add_event(make_event(**{"zone": "gate"} | other))
        for zone in ("gate", "door", "gate"):
            alerts.add_event(make_event(object_id="one visit", zone=zone))
    assert [(alert["title"], alert["attachments"]) for alert in service.got] == [("Person at yard, gate", [])]


def test_each_camera_and_class_cools_down_by_itself():
    with phone() as service, alerting(service, cooldown_s=3600) as alerts:
        for fields in ({"label": "cat"}, {"label": "cat"}, {}, {}, {"camera": "barn"}):
            alerts.add_event(make_event(**fields))
    assert [alert["title"] for alert in service.got] == ["Cat at yard", "Person at yard", "Person at barn"]


def test_a_hung_service_holds_up_nothing_and_its_queue_is_bounded(monkeypatch):
    monkeypatch.setattr(service_module, "MAX_WAITING", 2)
    with phone() as hung, phone() as well, alerting(hung, well, cooldown_s=0) as alerts:
        hung.awake.clear()
        for count, label in enumerate("abcd", 1):
            alerts.add_event(make_event(label=label))
            wait_until(lambda count=count: len(well.got) == count and hung.asked)
        assert (hung.got, alerts.lost_events) == ([], 2)
        assert alerts.problem == "Alerts that never reached URL 1 of [notify] (JSON): 2."
        hung.awake.set()
    assert [alert["title"] for alert in hung.got] == ["A at yard", "D at yard"]


def test_a_refusing_service_is_told_of_and_tried_again(monkeypatch, caplog):
    monkeypatch.setattr(service_module, "RETRY_S", [0.05] * 1000)
    with phone() as service, alerting(service) as alerts:
        service.status = 503
        alerts.add_event(make_event())
        assert "Alerts do not reach URL 1 of [notify] (JSON)" in wait_until(lambda: alerts.problem)
        service.status = 200
        wait_until(lambda: alerts.problem is None)
    assert (len(service.got), alerts.lost_events) == (1, 0)
    assert "s3cr3t" not in caplog.text


def test_a_wrong_url_is_named_by_its_place_only(caplog):
    with pytest.raises(SettingError, match="does not accept URL 2") as refusal:
        Alerts(NotifyConfig(urls=["json://127.0.0.1", "nonsense://s3cr3t"]))
    assert "s3cr3t" not in f"{refusal.value}{caplog.text}"
