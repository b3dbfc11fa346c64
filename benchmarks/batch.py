"""Long runs: memory against the number of pictures, a gigapixel map, and a Dask cluster.

python -m benchmarks.batch memory [--pictures 10000]
python -m benchmarks.batch map [--full]
python -m benchmarks.batch cluster [--pictures 100]

Any other option goes to tiledet: `--min-object 64` searches a full map with a sixteenth of the tiles.
Only `cluster` is timed, and needs an idle machine.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import ROOT, run_tiledet, seconds

SAMPLE = ROOT / "docs/sample.jpg"
MAP_PX = 32_768


def measure_memory(folder, pictures, options):
    """Copies of a small picture, a thousand to a folder, at one inference each and with three outputs."""
    small = folder / "small.jpg"
    cv2.imwrite(str(small), cv2.resize(cv2.imread(str(SAMPLE))[400:955, 120:860], (160, 120)))
    peaks_mb = []
    for count in (pictures // 10, pictures):
        card, out = folder / f"card{count}", folder / f"out{count}"
        for number in range(count):
            (card / f"{number // 1000}").mkdir(parents=True, exist_ok=True)
            shutil.copy(small, card / f"{number // 1000}/{number % 1000}.jpg")
        outputs = ("--csv", out / "a.csv", "--coco", out / "a.json", "--crops", out / "crops")
        run = run_tiledet(card, "--recursive", "--tile", "none", *outputs, *options)
        rows = len((out / "a.csv").read_text().splitlines()) - 1
        peaks_mb.append(run.peak_mb)
        early_mb, late_mb = run.line_sizes_mb[count // 10], run.line_sizes_mb[count * 9 // 10]
        print(f"{count:6,} pictures, {rows:,} rows: peak {run.peak_mb:.0f} MB", end="; ")
        print(f"{early_mb:.1f} MB after a tenth, {late_mb:.1f} MB after nine")
    print(f"Ten times the pictures take {peaks_mb[1] / peaks_mb[0]:.2f} times the memory.")


def make_map(path, is_full):
    """The sample picture over and over: everywhere, or in a strip with an empty margin round it."""
    import rasterio

    patch = cv2.imread(str(SAMPLE))[:1024, :1536, ::-1].transpose(2, 0, 1).clip(1)
    profile = {"width": MAP_PX, "height": MAP_PX, "count": 3, "dtype": "uint8", "nodata": 0, "tiled": True}
    profile |= {"crs": "EPSG:32633", "transform": rasterio.Affine(0.05, 0, 391_000, 0, -0.05, 5_820_000)}
    tops, right = (range(0, MAP_PX, 1024), MAP_PX) if is_full else (range(4096, 10_240, 1024), 15_360)
    with rasterio.Env(GDAL_CACHEMAX=2**25), rasterio.open(path, "w", sparse_ok=True, **profile) as file:
        for top in tops:
            for left in range(0, right, 1536):
                width = min(1536, MAP_PX - left)
                file.write(patch[..., :width], window=((top, top + 1024), (left, left + width)))


def measure_map(folder, is_full, options):
    """The strip fills three windows in a row, which is as much as is ever in memory."""
    make_map(folder / "map.tif", is_full)
    outputs = ("--geojson", folder / "a.geojson", "--crops", folder / "crops")
    run = run_tiledet(folder / "map.tif", *outputs, *options)
    found = len(json.loads((folder / "a.geojson").read_text())["features"])
    share = "all" if is_full else "9%"
    print(f"{MAP_PX**2 / 1e9:.2f} gigapixels, {share} with data: {found:,} objects, {run.peak_mb:.0f} MB")


def measure_cluster(folder, pictures, options):
    """1080p pictures, from the command's start to its end. The workers have imported nothing of tiledet."""
    from distributed import Client, LocalCluster

    (card := folder / "card").mkdir()
    for number in range(pictures):
        cv2.imwrite(str(card / f"{number}.jpg"), np.roll(cv2.imread(str(SAMPLE)), 16 * number, axis=1))
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}

    def time_run(count):
        with (
            LocalCluster(n_workers=0, **loopback) as cluster,
            Client(cluster) as client,
            ExitStack() as stack,
        ):
            address = cluster.scheduler_address
            command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--nthreads", "1"]
            command += ["--no-nanny", *(f"--{key.replace('_', '-')}={loopback[key]}" for key in loopback)]
            for _ in range(count):
                worker = subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
                stack.callback(stack.enter_context(worker).kill)
            client.wait_for_workers(count, 60)
            arguments = (card, "--dask", address, "--csv", folder / f"{count}.csv", *options)
            return seconds(lambda: run_tiledet(*arguments))

    one_s, two_s = time_run(1), time_run(2)
    assert (folder / "1.csv").read_bytes() == (folder / "2.csv").read_bytes()
    print(f"{pictures} pictures: {one_s:.1f} s on one worker, {two_s:.1f} s on two: {one_s / two_s:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("what", choices=["memory", "map", "cluster"])
    parser.add_argument("--pictures", type=int)
    parser.add_argument("--full", action="store_true", help="fill the whole map, which takes 3.2 GB of disk")
    arguments, options = parser.parse_known_args()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with tempfile.TemporaryDirectory() as name:
        if arguments.what == "memory":
            measure_memory(Path(name), arguments.pictures or 10_000, options)
        elif arguments.what == "map":
            measure_map(Path(name), arguments.full, options)
        else:
            measure_cluster(Path(name), arguments.pictures or 100, options)
