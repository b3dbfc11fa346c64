"""Fixtures round the stand-in. Import the ones that you need into a conftest.py."""

import pytest

from tests.devices.edgetpu.models import compile_model
from tests.devices.edgetpu.stand_in import StandIn, can_build


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """A libedgetpu with nothing plugged in, found by this process's detectors and by its subprocesses."""
    if not can_build():
        pytest.skip("needs Linux and a C compiler, cc")
    library = StandIn(tmp_path / "driver")
    for name, value in library.env.items():
        monkeypatch.setenv(name, value)
    return library


@pytest.fixture(scope="session")
def small_model(shared):
    return shared / "models/detectors/yolov5n_224.tflite"


@pytest.fixture(scope="session")
def compiled_model(small_model, tmp_path_factory):
    """Counts as compiled, has no twin beside it, and really detects through the stand-in."""
    return compile_model(small_model, tmp_path_factory.mktemp("compiled") / "small_edgetpu.tflite")
