import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.conftest import ROOT, tiledet
from tiledet import SettingError
from tiledet.daemon.config import tables
from tiledet.daemon.config.loading import load_config
from tiledet.daemon.config.variables import Variables
from tiledet.daemon.names import default_node, slug
from tiledet.daemon.planning import check
from tiledet.settings import StreamOptions
from tiledet.sources import urls

SECRET = "p@ss#w%40rd/?&$x"
ENV = {"YARD_PASSWORD": SECRET, "MQTT_PASSWORD": SECRET, "TILEDET_TOKEN": "t0ken-t0ken", "EMPTY": ""}
YARD = '[cameras.yard]\nsource = "rtsp://u:hunter2@127.0.0.1/s"\n'
TRIANGLE = "points = [[0, 0], [1, 0], [1, 1]]\n"
KEYS = {
    tables.Config: "version state_file detector cameras http mqtt record notify",
    tables.DetectorConfig: "model labels anchors input_range device threshold classes tile overlap "
    "min_object merge threads min_size max_size confirm",
    tables.CameraConfig: "source transport verify_tls rotate idle_decode hardware_decode classes threshold "
    "min_size max_size confirm movers max_fps budget sweep_s arrive_after_s leave_after_s "
    "clips zones masks lines",
    tables.ZoneConfig: "points classes after_s",
    tables.LineConfig: "points classes",
    tables.MaskConfig: "points",
    tables.HttpConfig: "enabled listen token admin_token allow_without_token allowed_hosts max_upload_mb "
    "max_upload_megapixels",
    tables.MqttConfig: "host port username password tls ca_file cert_file key_file node topic_prefix "
    "discovery discovery_prefix commands",
    tables.RecordConfig: "directory max_age_days max_size_mb clips",
    tables.NotifyConfig: "urls cameras zones lines classes cooldown_s picture page_url",
}


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "shed.toml").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(tmp_path / "shed.toml", Variables(ENV))

    return load


@pytest.mark.parametrize("name", ["minimal", "full"])
def test_the_examples_pass_the_check(name):
    path = ROOT / f"configs/{name}.toml"
    config = load_config(path, Variables(ENV))
    check(path, config)
    assert urls.split(config.cameras["yard"].source.get_secret_value()).host == "camera.example"


@pytest.mark.parametrize("table", KEYS)
def test_keys_are_fixed_and_each_is_in_the_full_example_and_the_manual(table):
    assert list(table.model_fields) == KEYS[table].split()
    page = "docs/mqtt.md" if table is tables.NotifyConfig else "docs/daemon.md"
    example, manual = ((ROOT / name).read_text() for name in ("configs/full.toml", page))
    for key in table.model_fields:
        assert re.search(rf"^(# )?{key} =|[\[.]{key}[\].]", example, re.MULTILINE), key
        assert re.search(rf"[`\[.]{key}([`\].]| =)", manual), key


def test_a_file_saved_on_windows_gives_the_same_configuration(load):
    text = (ROOT / "configs/full.toml").read_text().replace("Hen house", "Hühnerstall")
    assert load(text.replace("\n", "\r\n").encode("utf-8-sig")) == load(text)
    assert "Hühnerstall" in load(text).cameras


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (YARD + "treshold = 0.4", "cameras.yard.treshold: Unknown key. Did you mean threshold?"),
        (YARD.replace("cameras", "camera"), "camera: Unknown key. Did you mean cameras?"),
        (YARD.replace("source", "url"), "cameras.yard.url: Unknown key. Did you mean source?"),
        (
            YARD + "zones.gate.pionts = []",
            "cameras.yard.zones.gate.pionts: Unknown key. Did you mean points?",
        ),
        ('[mqtt]\nhost = "a"\npasword = "hunter2"', "mqtt.pasword: Unknown key. Did you mean password?"),
        (
            "[record]\ndirectory = 'a'\nxyz = 1",
            "The keys here are directory, max_age_days, max_size_mb, clips.",
        ),
        ('[cameras."Hen house"]', 'cameras."Hen house".source: This is required.'),
        ('[[cameras]]\nsource = "0"', "cameras: This should be a table, with a name for each entry."),
        (YARD + "threshold = 40", "cameras.yard.threshold: This should be less than or equal to 1."),
        (YARD + "max_fps = nan", "cameras.yard.max_fps: This should be a finite number."),
        (YARD + "budget = true", "cameras.yard.budget: Give a number."),
        (YARD + 'classes = "person"', "cameras.yard.classes: This should be a list"),
        (YARD + 'transport = "tpc"', "cameras.yard.transport: This should be 'tcp' or 'udp'."),
        (YARD + "masks.a.points = [[0, 0], [640, 0], [640, 480]]", "not in pixels"),
        (YARD + "zones.a.points = [[0, 0], [0.5, 0.5], [1, 1]]", "not in a line"),
        (YARD + YARD.replace("yard", "Yard"), "'yard' and 'Yard' are too alike"),
        (YARD.replace("yard", '".."'), "Rename '..'"),
        (YARD.replace("rtsp://", "rtsp:/"), "cameras.yard.source: This is not a URL."),
        ('cameras.a.source = "camera/user=u&password=hunter2"', "This is not a URL."),
        pytest.param(f'cameras.a.source = "{"a" * 300}"', "There is no readable file", id="long name"),
        ('detector.labels = "~nobody-at-all/labels.txt"', "detector.labels: There is no file"),
        ('record.directory = "shed.toml"', "is a file: name a folder"),
        ('cameras.a.source = "gone.mp4"', "gone.mp4. Give a video file"),
        (YARD.replace("hunter2", "${NOPE}"), "cameras.yard.source: The environment variable NOPE is not set"),
        ('http.listen = "0.0.0.0:8080"', "http: Other machines can reach 0.0.0.0:8080. Set token"),
        ('http.listen = "[::]:8080"', "http: Other machines can reach [::]:8080."),
        ("http.listen = 8080", "http.listen: Write an IP address and a port"),
        ('http = { listen = "0.0.0.0:1", token = "${EMPTY}" }', "http.token: A token is ASCII"),
        ('mqtt.host = "mqtt://u:hunter2@broker"', "mqtt.host: Give only a host name"),
        ('mqtt = { host = "a", topic_prefix = "a/#" }', "mqtt.topic_prefix: Use letters"),
        ('mqtt = { host = "a", password = "hunter2" }', "mqtt: A password needs a username"),
        ('mqtt = { host = "a", ca_file = "shed.toml" }', "only with tls = true"),
        pytest.param(
            "".join(f"cameras.c{n}.source = {n}\n" for n in range(65)),
            "cameras: There are 65 cameras, and the limit is 64: share them among several daemons.",
            id="65 cameras",
        ),
        pytest.param(
            YARD + "".join(f"zones.z{n}.points = [[0, 0], [1, 0], [1, 1]]\n" for n in range(5000)),
            "cameras.yard.zones: There are 5000 zones, and the limit is 1000",
            id="5000 zones",
        ),
        (YARD + "classes = []", "cameras.yard.classes: This list is empty"),
        (YARD + "masks.a.points = [[0, 0, 1], [1, 0], [1, 1]]", "points[0]: This should be a point, [x, y]."),
        ('http = { token = "hunter2", admin_token = "hunter2" }', "admin_token must differ from token"),
        ('notify.url = ["json://hunter2"]', "notify.url: Unknown key. Did you mean urls?"),
        ('notify = { urls = ["json://a"], page_url = "shed" }', "notify.page_url: Give the address"),
        (YARD + "threshold = { person = 50 }", "cameras.yard.threshold.person: This should be less than"),
        (YARD + "min_size = true", "cameras.yard.min_size: Give a number."),
        (YARD + "rotate = 45", "cameras.yard.rotate: Give 0, 90, 180 or 270"),
        ("version = 2", "version: This tiledet reads version 1, not 2"),
        ("[mqtt]\npassword = hunter2", 'line 2, column 12). Text needs "quotes"'),
        ('record.directory = "C:\\Users\\me"\r\n', "'single quotes'"),
        ("mqtt.password = \u201chunter2\u201d", "straight quotes"),
        ("version =\xa01", "no-break space"),
        ("```toml\nversion = 1\n```", "Delete the lines of ```"),
        ("", "is empty"),
        (YARD.encode("utf-16"), "is not UTF-8 text. Save it as UTF-8"),
        pytest.param("#" * 1_000_001, "is over 1 MB", id="huge"),
        pytest.param("a = " + "[" * 100_000, "too deeply", id="deep"),
    ],
)
def test_a_mistake_is_told_once_with_its_file_key_and_remedy_and_no_password(load, content, expected):
    with pytest.raises(SettingError) as caught:
        load(content)
    (message,) = str(caught.value).splitlines()
    assert "shed.toml" in message
    assert expected in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (YARD + 'classes = ["persn"]', r"cameras.yard.classes: The model has no class 'persn'.*person"),
        ('detector.classes = ["persn"]', r"detector.classes: The model has no class 'persn'"),
        (
            YARD + 'classes = ["person"]\n[cameras.yard.zones.a]\nclasses = ["animal"]\n' + TRIANGLE,
            "zones.a.classes: The camera does not look for 'animal'",
        ),
        ('detector.model = "gone.tflite"', "detector: .*gone.tflite"),
        ('detector.device = "cuda"', "detector: .*cuda"),
        (YARD + "threshold.persn = 0.5", "cameras.yard: The threshold names a wrong class"),
        (
            "detector.max_size = 20\n" + YARD + "min_size.person = 30",
            "cameras.yard: min_size is above max_size",
        ),
        (
            YARD + '[notify]\nurls = ["json://a"]\ncameras = ["Yard"]',
            "notify.cameras: There is no camera 'Yard'",
        ),
        ('notify.urls = ["nonsense"]', "notify.urls: Apprise does not accept URL 1"),
        (YARD + 'hardware_decode = "abacus"', "cameras.yard.source: hardware_decode is 'abacus'"),
        ("detector.input_range = [255, 0]", "detector: The input range must be"),
        ('detector.tile = "big"', "detector: .*big"),
        (f'cameras.a.source = "{ROOT}/docs/sample.jpg"', "cameras.a.source: This is a still picture"),
        ('cameras.a.source = "shed.toml"', "cameras.a.source: Cannot read"),
        ('mqtt = { host = "a", tls = true, ca_file = "shed.toml" }', "mqtt: Cannot load the certificates"),
    ],
)
def test_the_check_finds_what_only_the_model_or_a_file_can_tell(load, tmp_path, content, expected):
    with pytest.raises(SettingError, match=f"shed.toml: .*{expected}"):
        check(tmp_path / "shed.toml", load(content))


def test_secrets_are_escaped_in_a_url_literal_elsewhere_and_in_no_repr(load):
    config = load((ROOT / "configs/full.toml").read_text())
    escaped = "p%40ss%23w%2540rd%2F%3F%26%24x"
    assert (
        config.cameras["yard"].source.get_secret_value() == f"rtsp://viewer:{escaped}@camera.example/stream"
    )
    assert config.mqtt.password.get_secret_value() == SECRET
    assert not any(secret in repr(config) for secret in (SECRET, escaped, ENV["TILEDET_TOKEN"]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${URL}", "rtsp://u:a@b@host/x"),
        ("rtsp://${HOST}/${PATH}", "rtsp://host:554/a/b"),
        ("http://host/video?password=${PATH}", "http://host/video?password=a%2Fb"),
        ("$${HOST} costs $5", "${HOST} costs $5"),
    ],
)
def test_variables(text, expected):
    variables = Variables({"URL": "rtsp://u:a@b@host/x", "HOST": "host:554", "PATH": "a/b"})
    assert variables.expand(text, url=True) == expected


def test_a_key_in_the_path_of_a_url_from_the_environment_is_hidden():
    variables = Variables({"URL": "rtsp://u:hunter2@127.0.0.1/k3y-k3y"})
    url = variables.expand("${URL}", url=True, secret=True)
    assert variables.hide(f"Cannot reach {urls.redact(url)}.") == "Cannot reach ***."


def test_paths_start_at_the_files_folder_and_numbers_may_come_as_text(load, tmp_path):
    config = load(
        'detector = { model = "m.tflite", tile = 320 }\nrecord.directory = "r"\ncameras.a.source = 0'
    )
    assert config.detector.arguments() == {"model": str(tmp_path / "m.tflite"), "tile": "320"}
    assert config.record.directory == tmp_path / "r"
    assert config.cameras["a"].source.get_secret_value() == "0"
    assert str(config.http.listen) == "127.0.0.1:8080"


@given(*[st.text("aA_- /+#.\0\nüö庭", max_size=4)] * 2)
def test_slugs_are_safe_and_keep_names_apart(first, second):
    assert re.fullmatch(r"[A-Za-z0-9_-]+", slug(first))
    assert (slug(first) == slug(second)) == (first.replace(" ", "_") == second.replace(" ", "_"))


def test_slugs_are_fixed():
    assert [slug(name) for name in ("yard", "Hen house", "a/b")] == ["yard", "Hen_house", "a_b-07f4401c"]


def test_a_cameras_keys_reach_its_stream(load):
    keys = (
        'threshold = { "*" = 0.3, person = "0.5" }\nmin_size = "20,vehicle=40"\nrotate = 90\nconfirm = false'
    )
    options = StreamOptions(**load(YARD + keys).cameras["yard"].list_stream_options())
    assert (options.threshold, options.min_size) == ({"*": 0.3, "person": 0.5}, "20,vehicle=40")
    assert (options.rotate, options.confirm, options.idle_decode) == (90, False, "auto")


def test_the_default_node_is_steady_and_differs_between_machines_and_files(tmp_path, monkeypatch):
    here = default_node(Path("/etc/a.toml"))
    assert here == default_node(Path("/etc/../etc/a.toml")) != default_node(Path("/etc/b.toml"))
    (tmp_path / "serial").write_text("another board")
    monkeypatch.setattr("tiledet.daemon.names.MACHINE_IDS", [tmp_path / "serial"])
    assert default_node(Path("/etc/a.toml")) != here


def test_check_starts_nothing_and_a_mistake_has_status_2(tmp_path):
    path = tmp_path / "shed.toml"
    path.write_text(YARD + '[record]\ndirectory = "recorded"')
    done = tiledet("serve", path, "--check")
    assert (done.returncode, done.stdout) == (0, f"{path} is valid. Cameras: yard.\n")
    assert not (tmp_path / "recorded").exists()
    path.write_text(YARD + "treshold = 1")
    done = tiledet("serve", path)
    assert done.returncode == 2
    assert done.stderr == f"tiledet: {path}: cameras.yard.treshold: Unknown key. Did you mean threshold?\n"


def test_a_failed_download_has_status_1_so_that_systemd_tries_again(tmp_path):
    (tmp_path / "shed.toml").write_text('detector.model = "yolox-nano-320"\nhttp.enabled = false')
    done = tiledet("serve", tmp_path / "shed.toml", env={"TILEDET_CACHE": str(tmp_path)})
    assert done.returncode == 1 and "yolox" in done.stderr


def test_without_the_extra_it_says_what_to_install():
    program = "import sys; sys.modules['pydantic'] = None; from tiledet.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "serve", "x"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "[daemon]" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_car_park_may_have_a_zone_and_a_mask_for_each_bay(load):
    shapes = "".join(f"{kind}.bay{bay}.{TRIANGLE}" for kind in ("zones", "masks") for bay in range(300))
    yard = load(YARD + shapes).cameras["yard"]
    assert len(yard.zones) == len(yard.masks) == 300
