"""The library runs in someone else's process, and leaves it as it was."""

import pickle
import subprocess
import sys
import warnings

import pytest

import tiledet
from tests.conftest import SAMPLE
from tiledet import Detector


def run_script(code):
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=100)
    return run.returncode, run.stdout, run.stderr


def test_every_public_name_imports():
    assert all(getattr(tiledet, name) for name in tiledet.__all__)


def test_it_prints_nothing_loads_little_and_changes_no_setting():
    code = f"""
import itertools, logging, os, signal, sys, tempfile, warnings
import tiledet
assert not {{"numpy", "cv2"}} & set(sys.modules)
import cv2
def settings():
    root, handlers = logging.getLogger(), [signal.getsignal(number) for number in (2, 13, 15, 17)]
    return cv2.getNumThreads(), root.level, list(root.handlers), handlers, list(warnings.filters)
before = settings()
os.dup2 = tempfile.tempdir = None  # a child that another thread starts would inherit a redirection
tempfile.gettempdir = None  # and a robot's disk may be read-only
detector = tiledet.Detector(tile="none")
image = cv2.imread({str(SAMPLE)!r})
detector.detect({str(SAMPLE)!r})
stream = detector.stream(itertools.repeat(image))  # left running, unclosed, at exit
next(stream)
assert settings() == before
assert not {{"tiledet.toolkit", "tiledet.daemon", "tiledet.cli", "asyncio", "ssl"}} & set(sys.modules)
"""
    assert run_script(code) == (0, "", "")


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("merge", ["seam", "wbf"])
def test_warning_filters_are_never_swapped_out(picture, monkeypatch, merge):
    """`catch_warnings` throws away whatever another thread sets meanwhile."""
    if merge == "wbf":
        pytest.importorskip("ensemble_boxes")
    with Detector(device="cpu", threshold=0.1, merge=merge) as detector, monkeypatch.context() as patch:
        patch.setattr(warnings, "catch_warnings", None)
        assert detector.detect(picture)


def test_a_forked_process_is_told_at_once_and_leaves_its_parent_working():
    code = """
import os, sys, numpy, pytest, tiledet
image = numpy.zeros((32, 32, 3), numpy.uint8)
with tiledet.Detector(device="cpu", threads=1) as detector, detector.feed() as feed:
    if not os.fork():
        for call in (lambda: detector.detect(image), detector.feed, lambda: feed.put(image), feed.__next__):
            with pytest.raises(tiledet.DeviceError, match="Make a Detector in each process"):
                call()
        with tiledet.Detector(device="cpu", threads=1) as own:
            sys.exit(len(own.detect(image)))
    assert os.wait()[1] == 0
    feed.put(image)
    assert next(feed).inferences == 1
"""
    status, _, errors = run_script(code)
    assert status == 0, errors


def test_a_detector_sent_to_another_process_names_the_remedy(detector):
    with pytest.raises(TypeError, match="Make a Detector in each process"):
        pickle.dumps(detector.detect)
