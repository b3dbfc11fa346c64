"""A real Dask scheduler with two worker processes, on loopback."""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

from tests.batch.conftest import SETTINGS, bison, read_tree, save_picture, search
from tests.batch.test_maps import save_long_map
from tests.daemon.door import film
from tiledet import DeviceError, SettingError
from tiledet.batch import Outputs, run, search_files
from tiledet.batch.searching import cluster

# Run in each worker: a line in its folder for each time that it loads a model.
COUNT_LOADS = """
import logging, os
logger = logging.getLogger("tiledet.batch.searching.cluster")
logger.setLevel("INFO")
logger.handlers = [logging.FileHandler(f"loads-{os.getpid()}")]  # Dask imports this file several times
"""


@pytest.fixture
def scheduler():
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, **options) as started:
        yield started


@pytest.fixture
def workers(scheduler, tmp_path):
    elsewhere = tmp_path / "workers"
    elsewhere.mkdir()
    (elsewhere / "count.py").write_text(COUNT_LOADS)
    command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address]
    options = ["--nthreads=1", "--no-nanny", "--host=127.0.0.1", "--no-dashboard", "--preload=count.py"]
    options += ["--dashboard-address", "127.0.0.1:0", "--local-directory", "."]
    with ExitStack() as stack:
        processes = []
        for _ in range(2):
            process = subprocess.Popen(command + options, cwd=elsewhere, stderr=subprocess.DEVNULL)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        with Client(scheduler) as client:
            client.wait_for_workers(2, 120)
        yield processes


def test_the_outputs_equal_a_local_runs_though_a_worker_is_killed(scheduler, workers, monkeypatch):
    for number in range(20):
        save_picture(f"card/{number % 2}/{number // 2}.jpg", number)
    Path("card/0/3.jpg").write_text("damaged")
    save_long_map("card/map.tif", [4000])
    for name in ("0/a.mp4", "1/b.mp4", "1/c.mp4"):
        film(f"card/{name}", (0.5, bison()))
    answers = {"visits": "v.csv", "counts": "c.csv", "clips": "clips", "sort": "sorted", "megadetector": "md"}
    outputs = Outputs(
        annotated="out", csv="a.csv", coco="a.json", crops="crops", save_labels="set", **answers
    )
    summaries = []
    for folder, address in (("local", None), ("cluster", scheduler.scheduler_address)):
        Path(folder).mkdir()
        with monkeypatch.context() as patch:
            patch.chdir(folder)
            if address:  # no video is searched here
                patch.setattr(run, "open_detector", None)
            kill = (lambda result: workers[0].kill()) if address else None
            summaries.append(
                search_files("../card", outputs, recursive=True, dask=address, on_result=kill, **SETTINGS)
            )
    assert workers[0].wait(30) == -9
    ours, theirs = read_tree("local"), read_tree("cluster")
    entries = [json.loads(tree.pop("md"))["images"] for tree in (ours, theirs)]  # a failure says where it was
    assert [each["detections"] for each in entries[0]] == [each["detections"] for each in entries[1]]
    assert ours == theirs and (summaries[1].pictures, summaries[1].visits) == (20, {"animal": 3})
    assert "On a Dask worker" in str(summaries[1].errors[0]) and "3.jpg" in str(summaries[1].errors[0])
    assert [path.read_text().count("Loaded") for path in Path("workers").glob("loads-*")] == [1, 1]
    monkeypatch.setattr(cluster, "__version__", "99")
    with pytest.raises(SettingError, match=r"worker tcp://\S+ has tiledet .*install 99"):
        search("card/0/0.jpg", {"dask": scheduler.scheduler_address})


def test_a_cluster_with_no_workers_is_not_waited_for_for_ever(scheduler, monkeypatch):
    monkeypatch.setattr(cluster, "NO_WORKERS_S", 0.2)
    with pytest.raises(DeviceError, match="dask worker tcp://"):
        search(save_picture("p.jpg"), {"dask": scheduler.scheduler_address})


def test_an_address_where_no_scheduler_answers_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_S", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(SettingError, match=f"No Dask scheduler answers at {address}"):
            search(save_picture("p.jpg"), {"dask": address})
