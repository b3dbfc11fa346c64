"""The manual's samples run, and its links lead somewhere."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.cli.test_cli import clip
from tests.conftest import ROOT, SAMPLE, tiledet
from tiledet.cli.detect import detect

PAGES = [ROOT / "README.md", ROOT / "models/README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A folder with the files that the samples name."""
    folder = tmp_path_factory.mktemp("desk")
    (folder / "photos").mkdir()
    for name in ("image.jpg", "photos/one.jpg"):
        shutil.copy(SAMPLE, folder / name)
    clip(folder / "yard.mp4", 2)
    return folder


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(blocks(page, "python"))
    ],
)
def test_a_python_sample_runs(desk, code):
    run = subprocess.run([sys.executable, "-c", code], cwd=desk, capture_output=True, text=True, timeout=200)
    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout


@pytest.mark.parametrize(
    "line",
    [
        line
        for page in (ROOT / "README.md", ROOT / "docs/command-line.md")
        for block in blocks(page, "sh")
        for line in block.splitlines()
        if line.startswith("tiledet ")
    ],
)
def test_a_command_runs(desk, line):
    run = tiledet(*shlex.split(line)[1:], cwd=desk)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_every_option_is_in_the_manual():
    manual = (ROOT / "docs/command-line.md").read_text()
    assert not [
        flag
        for option in detect.params
        for flag in option.opts
        if flag[0] == "-" and f"`{flag}`" not in manual
    ]
