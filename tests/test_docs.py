"""The manual's commands and code run as they are written, and its links lead somewhere.

A page's blocks run in order, in one folder. A comment on the line before a fence changes that:
`<!-- not run: REASON -->` passes over the block, `<!-- file: NAME -->` saves it, and `<!-- serves: URL -->`
runs it until that address answers.
"""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import urllib.request
from contextlib import suppress
from urllib.parse import urlsplit

import cv2
import pytest

from tests.conftest import ROOT, SAMPLE, draw_person, wait_until
from tiledet import __version__
from tiledet.cli.detect import detect

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("models/*.md"), *ROOT.glob("docs/**/*.md")])
WALKTHROUGHS = [ROOT / "README.md", *sorted(ROOT.glob("docs/guides/*.md"))]
REFERENCES = [page for page in PAGES if page not in WALKTHROUGHS and "```" in page.read_text()]

BLOCK = re.compile(r"^(?:<!-- (not run|file|serves): ([^\n]+) -->\n+)?```(\w*)\n(.*?)^```", re.S | re.M)
# The tests' own environment stands in for a new one. .ci/packages and .ci/check run these for real.
SET_UP = re.compile(r"(?:^|(?<=&& ))(?:python3? -m venv|pip install|pytest|\. activate)\b[^&\n]*", re.M)
ENVIRONMENT = {"PATH": f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"}


def name_of(page):
    return str(page.relative_to(ROOT))


def follow(page, folder, languages):
    """Do what the page says, without touching the user's own cameras."""
    homes = {"XDG_CONFIG_HOME": str(folder / ".config"), "XDG_STATE_HOME": str(folder / ".state")}
    for mark, argument, language, code in BLOCK.findall(page.read_text()):
        if mark == "file":
            (folder / argument).parent.mkdir(parents=True, exist_ok=True)
            (folder / argument).write_text(code)
        elif mark != "not run" and language in languages:
            command = [sys.executable, "-c", code] if language == "python" else as_script(code)
            options = {"cwd": folder, "env": os.environ | ENVIRONMENT | homes, "text": True}
            if mark == "serves":
                serve(command, argument, options)
                continue
            run = subprocess.run(command, capture_output=True, timeout=200, **options)
            assert run.returncode == 0, code + run.stderr
            assert language == "sh" or (run.stdout and not run.stderr), code + run.stderr


def as_script(code):
    code = code.replace(".venv/bin/", "")
    for extras in re.findall(r"pip install .*?\[([\w,]+)\]", code):
        assert all(f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text() for extra in extras.split(","))
    return ["bash", "-euo", "pipefail", "-c", SET_UP.sub("true ", code)]


def serve(command, url, options):
    with socket.socket() as probe:  # or another program's answer would pass for this one's
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind(("127.0.0.1", urlsplit(url).port))

    def answers():
        assert server.poll() is None, command[-1]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(url, timeout=10) as answer:
            return answer.read()

    with subprocess.Popen(command, start_new_session=True, **options) as server:
        try:
            wait_until(answers, 120)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)


@pytest.mark.parametrize("page", WALKTHROUGHS, ids=name_of)
def test_a_walkthrough_works_in_a_bare_clone(page, tmp_path):
    for folder in ("configs", "docs", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    follow(page, tmp_path, ("sh", "python"))


@pytest.mark.parametrize("page", REFERENCES, ids=name_of)
def test_a_reference_pages_samples_run(page, tmp_path):
    """They name the reader's own files. Most pages' commands also need root, hardware or a download."""
    (tmp_path / "photos").mkdir()
    small = cv2.resize(cv2.imread(str(SAMPLE)), (640, 360), interpolation=cv2.INTER_AREA)
    for name in ("image.jpg", "photos/one.jpg"):
        cv2.imwrite(str(tmp_path / name), small)
    video = cv2.VideoWriter(str(tmp_path / "yard.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 5, (320, 320))
    for left in range(0, 100, 20):
        video.write(draw_person(left))
    video.release()
    follow(page, tmp_path, ("sh", "python") if page.name == "command-line.md" else ("python",))


def test_a_broken_command_is_noticed_even_after_one_that_installs(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("<!-- file: a.txt -->\n```\nA\n```\n```sh\npip install . && grep B a.txt\ntrue\n```\n")
    with pytest.raises(AssertionError, match="grep B"):
        follow(page, tmp_path, ("sh",))
    assert (tmp_path / "a.txt").read_text() == "A\n"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_every_option_is_in_the_manual():
    manual = (ROOT / "docs/command-line.md").read_text()
    flags = [flag for option in detect.params for flag in option.opts if flag[0] == "-"]
    assert not [flag for flag in flags if not re.search(rf"`{flag}[` ]", manual)]


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert not [name for name in map(name_of, PAGES) if name != "README.md" and f"({name})" not in readme]


def test_the_readmes_figures_are_those_of_the_benchmarks():
    section = (ROOT / "README.md").read_text().partition("## Beside the peers")[2].partition("\n## ")[0]
    benchmarks = (ROOT / "docs/benchmarks.md").read_text()
    quoted, measured = (set(re.findall(r"\b\d+(?:\.\d+)?\b", text)) for text in (section, benchmarks))
    assert quoted and quoted <= measured


@pytest.mark.parametrize("name", ["CHANGELOG.md", "ros/package.xml", "ros/setup.py"])
def test_the_version_is_the_same_everywhere(name):
    assert re.search(r"\d+\.\d+\.\d+", (ROOT / name).read_text())[0] == __version__
