"""The second promise, for the records from which `--resume` carries on."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.batch.conftest import read_rows, read_tree
from tests.conftest import tiledet
from tests.promises.write_runs import COMMON, HERE, MADE_IN, MODEL, RUNS

TABLE, MAP, BUILT_IN = RUNS


@pytest.fixture(params=sorted((HERE / "searches").iterdir()), ids=lambda folder: folder.name, autouse=True)
def survey(request, tmp_path, monkeypatch):
    """The release's folder, as if it had been made here: git keeps no times, and a record holds paths."""
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    shutil.copy(MODEL, tmp_path)
    monkeypatch.chdir(tmp_path)
    for record in map(Path, RUNS):
        moved, offsets, old_offset = b"", {}, 0
        for line in record.read_bytes().splitlines(keepends=True):
            offsets[old_offset], old_offset = len(moved), old_offset + len(line)
            content = json.loads(line.replace(bytes(MADE_IN), bytes(Path.cwd())))
            if "done" in content:
                content["start"] = offsets[content["start"]]
                if Path(content["done"]).exists():
                    os.utime(content["done"], ns=(content["stamp"][1],) * 2)
            moved += json.dumps(content).encode() + b"\n"
        record.write_bytes(moved)


def resume(record):
    """Gives what it told, and what it printed beyond the release's own lines, which must all be there."""
    run = tiledet(*RUNS[record].split(), *COMMON)
    assert run.returncode == 0, run.stderr
    before, now = (
        list(map(json.loads, text.splitlines()))
        for text in (Path(f"{record.split('.')[1]}.jsonl").read_text(), run.stdout)
    )
    assert [line for line in now if line in before] == before
    return run.stderr, [line["source"] for line in now if line not in before]


def test_a_card_and_a_video_carry_on_and_a_correction_stands():
    rows = read_rows("objects.csv")
    Path("set/labels/a.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    files = read_tree("set")
    shutil.copy("card/a.png", "card/c.png")
    told, searched = resume(TABLE)
    assert "Resuming: 2 of 3" in told and searched == ["card/c.png"]
    assert files.items() < read_tree("set").items() and not list(Path("set").rglob("*.bak"))
    # 0.2.0 wrote this one as north, though its tags do not say.
    assert "card/b.png: its GPS tags do not say which hemisphere" in told
    rows[1] |= {"latitude": "", "longitude": ""}
    assert [row for row in read_rows("objects.csv") if row["source"] != "card/c.png"] == rows


def test_a_map_carries_on_from_its_first_window():
    features = Path("map.geojson").read_text()
    Path("map.geojson").unlink()
    Path(MAP).write_text("".join(Path(MAP).read_text().splitlines(keepends=True)[:3]))
    assert "Resuming: 1 of 2" in resume(MAP)[0]
    assert "Polygon" in features and Path("map.geojson").read_text() == features


def test_a_run_of_that_releases_built_in_model_carries_on():
    assert "Resuming: 2 of 2" in resume(BUILT_IN)[0]
