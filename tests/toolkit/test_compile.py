"""`compile` against a simulated compiler that replays real logs. The real compiler has not been run."""

import hashlib
import json
import os
import platform
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import json_lines, wait_until
from tests.toolkit.builder import Builder
from tests.toolkit.conftest import invoke
from tiledet.cli import model as commands
from tiledet.devices.choose import find_model
from tiledet.errors import DeviceError
from tiledet.model import catalogue
from tiledet.model.attachments import attach
from tiledet.model.loading import load_model
from tiledet.model.metadata import read_metadata
from tiledet.toolkit.compiler.logs import parse_log
from tiledet.toolkit.graph.reader import read_network

KILLED = {"signal": signal.SIGKILL}
INTERNAL_ERROR = {"say": "Internal compiler error. Aborting! ", "status": 1}
TOO_LARGE = {
    "say": "Compilation failed due to large activation tensors in model.\nCompilation failed! ",
    "status": 1,
}


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """Installs the stand-in with its acts, and gives a function for the flags of each run so far."""
    folder = tmp_path / "bin"
    folder.mkdir()
    program = folder / "edgetpu_compiler"
    script = Path(__file__).with_name("stand_in_compiler.py")
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{script}" "{folder}" "$@"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def install(*acts):
        (folder / "script.json").write_text(json.dumps(acts, default=str))
        return lambda: [
            [word for word in run if word in ("-d", "-a", "-m")]
            for run in json_lines((folder / "runs").read_text())
        ]

    return install


@pytest.fixture
def model(shared, tmp_path):
    path = tmp_path / "my model.tflite"
    content = (shared / "models/mapping/lstm_mnist/model.tflite").read_bytes()
    path.write_bytes(attach(content, {"labels.txt": b"zero\none\n"}))
    return path


@pytest.fixture
def success(shared):
    mapping = shared / "models/mapping"
    return {
        "say": (mapping / "retina_no_pad/compiler.log").read_text(),
        "model": mapping / "lstm_mnist/model_edgetpu.tflite",
    }


def outputs(model):
    return sorted(path.name for path in model.parent.glob("*_edgetpu.*"))


LOGS = {
    "efficientdet_sum_tanh_l2norm": (510, 513),
    "mnist_v15_float_io": (8, 10),
    "ssd_v2_custom_op": (98, 99),
    "tiny_yolo_v14_version_not_supported": (19, 25),
    "tiny_yolo_v2_all_mapped": (25, 25),
    "yolov5_cut_midway": (123, 262),
    "yolov5n_160_all_mapped": (262, 262),
    "yolov5s_224_focus_console_multi_subgraph": (289, 294),
    "yolov8n_192_all_mapped": (257, 257),
    "yolov8n_float16_nothing_mapped": (0, 384),
    "yolov8s_192_all_mapped": (256, 256),
    "yolov8s_640_partial": (13, 256),
}


def test_every_real_log_parses(shared):
    files = (shared / "models/mapping/logs").glob("*.log")
    logs = {file.stem: parse_log(file.read_text()) for file in files}
    assert {name: (logs[name].mapped, logs[name].total) for name in LOGS} == LOGS
    assert all(log.version and log.rows for log in logs.values())


def test_failures_before_a_success_and_unknown_statuses_are_kept(shared):
    text = (shared / "models/mapping/retina_pad_top/compiler.log").read_text()
    log = parse_log(
        text.replace("More than one subgraph is not supported", "A new status").replace("\n", "\r\n")
    )
    assert (len(log.failures), log.mapped, log.total) == (16, 132, 135)
    assert {row.status for row in log.rows} == {"Mapped to Edge TPU", "A new status"}


def test_a_success_is_written_beside_the_model_with_its_labels_and_log(compiler, model, success):
    runs = compiler(success)
    result = invoke(commands.compile_, model)
    assert result.exit_code == 0 and "The whole network runs on the Edge TPU" in result.output
    assert runs() == [[]] and outputs(model) == ["my model_edgetpu.log", "my model_edgetpu.tflite"]
    compiled = read_network(model.with_name("my model_edgetpu.tflite"))
    assert compiled.compiled and compiled.attachments["labels.txt"] == b"zero\none\n"
    noted = json.loads(compiled.attachments["tiledet.json"])
    assert noted == {"version": 1, "source_sha256": hashlib.sha256(model.read_bytes()).hexdigest()}


def test_the_box_formula_is_recorded_since_compiling_hides_its_mark(compiler, success, tmp_path):
    b = Builder((1, 64, 64, 3))
    grid = b.conv(b.sigmoid(b.conv(b.input, size=8, stride=8)), 18)
    model = b.save(tmp_path, grid, attachments={"tiledet.json": b'{"version": 1}'})
    kept = tmp_path / "kept"  # the real compiler may keep the archive, or drop it
    kept.write_bytes(attach(success["model"].read_bytes(), read_network(model).attachments))
    compiler(success | {"model": kept})
    invoke(commands.compile_, model)
    (settings,) = read_network(tmp_path / "model_edgetpu.tflite").attachments.values()
    assert json.loads(settings)["grid"] == "yolov5"


def test_random_crashes_are_retried_as_they_were(compiler, model, success):
    runs = compiler(KILLED, INTERNAL_ERROR, success)
    assert invoke(commands.compile_, model).exit_code == 0
    assert runs() == [[], [], []]


def test_a_stated_failure_goes_straight_to_the_search_flags(compiler, model, success, shared):
    searched = success | {"say": (shared / "models/mapping/retina_pad_top/compiler.log").read_text()}
    runs = compiler(TOO_LARGE, TOO_LARGE, searched)
    assert invoke(commands.compile_, model).exit_code == 0
    assert runs() == [[], ["-d"], ["-a", "-d"]]


def test_a_compiler_that_always_fails_is_given_up_on_with_the_checkers_cause(compiler, shared, tmp_path):
    runs = compiler({"say": "Compilation failed! ", "status": 1})
    output = tmp_path / "out.tflite"
    result = invoke(commands.compile_, shared / "models/mapping/retina_pad_top/model.tflite", "-o", output)
    assert "failed every time (Compilation failed!)" in str(result.exception)
    assert "padded on the top" in result.output and len(runs()) == 9 and not output.exists()


def test_success_with_nothing_mapped_is_a_failure(compiler, model, shared):
    log = shared / "models/mapping/logs/yolov8n_float16_nothing_mapped.log"
    compiler({"say": "Compilation succeeded! ", "log": log, "model": model})
    result = invoke(commands.compile_, model)
    assert "mapped nothing" in str(result.exception) and "Not 8-bit" in result.output and outputs(model) == []


def test_an_unreadable_model_is_not_retried(compiler, model):
    said = "ERROR: Didn't find op for builtin opcode 'CONV_2D' version '6'.\nModel could not be parsed"
    runs = compiler({"say": said, "status": 1})
    assert "CONV_2D version 6 is too new" in str(invoke(commands.compile_, model).exception)
    assert runs() == [[]]


def test_a_partial_mapping_is_explained_and_an_old_runtime_named(compiler, shared, tmp_path):
    compiled = shared / "models/compiled/yolov8n_320_odd_scale_edgetpu.tflite"
    runs = compiler({"log": compiled.with_suffix(".log"), "model": compiled})
    source, output = shared / "models/detectors/yolov8n_320_odd_scale.tflite", tmp_path / "out.tflite"
    result = invoke(commands.compile_, source, "-o", output, "--runtime", 13)
    words = [
        "23 ops, 0.2% of the arithmetic",
        "233 of 256",
        "Too large",
        "model prepare",
        "Upgrade libedgetpu",
    ]
    assert [word for word in words if word not in result.output] == []
    # The archive at the file's end gains a note of the source, and all before it is the compiler's own.
    made = compiled.read_bytes()
    assert runs() == [["-m"]] and output.read_bytes().startswith(made[: made.rindex(b"PK\x03\x04")])
    assert read_network(output).attachments.keys() == {"temp_meta.txt", "tiledet.json"}
    assert "--runtime" not in result.output


def test_a_hanging_compiler_is_killed_with_its_child(compiler, model, tmp_path):
    compiler({"hang": True})
    result = invoke(commands.compile_, model, "--timeout", 3)
    assert "did not finish in 3 s" in str(result.exception) and outputs(model) == []
    state = ["ps", "-o", "stat=", "-p", (tmp_path / "bin/child").read_text()]
    wait_until(lambda: subprocess.run(state, capture_output=True, text=True).stdout.strip()[:1] in ("", "Z"))


@pytest.mark.parametrize("name", [(), ("builtin",)])
def test_the_built_in_model_is_compiled_into_the_cache(compiler, success, tmp_path, monkeypatch, name):
    monkeypatch.setenv("TILEDET_CACHE", str(tmp_path / "cache"))
    compiler(success)
    assert "A Coral will now use it" in invoke(commands.compile_, *name).output
    path = catalogue.compiled_builtin_path()
    compiled = read_network(path)
    assert compiled.compiled
    assert read_metadata(compiled.attachments, path).names == load_model(catalogue.BUILTIN).names


def test_a_catalogue_name_is_fetched_compiled_and_then_chosen(compiler, shared, tmp_path, monkeypatch):
    entry, source = catalogue.find("yolox-nano-320"), shared / "models/detectors/yolox_nano_320.tflite"
    (tmp_path / entry.plain.name).symlink_to(source)
    monkeypatch.setenv("TILEDET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TILEDET_MIRROR", tmp_path.as_uri())
    compiler({"model": shared / "models/compiled/yolov5n_160_edgetpu.tflite"})
    assert "A Coral will now use it" in invoke(commands.compile_, entry.name).output
    assert find_model(entry.name, device="edgetpu").path == entry.own_compiled_path


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        ("x86_64", "is not installed"),
        ("aarch64", "only for x86-64 Linux"),
        ("aarch64", "builtin_edgetpu.tflite on this one"),
    ],
)
def test_without_the_compiler_it_says_how_to_get_it(machine, words, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(platform, "machine", lambda: machine)
    refusal = invoke(commands.compile_).exception
    assert isinstance(refusal, DeviceError) and words in str(refusal) and "github.com" in str(refusal)
