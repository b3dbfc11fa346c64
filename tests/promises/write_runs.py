"""Have a release search a small card, and keep its records and outputs in a folder named after it.

python -m tests.promises.write_runs CHECKOUT_OF_THE_RELEASE VERSION

Run it once for each release, with ffmpeg and rasterio. Never edit what it has written.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import PIL.Image
import rasterio
from PIL.ExifTags import GPS, IFD, Base

from tests.promises.scenario import draw_door

HERE = Path(__file__).resolve().parent
MADE_IN = Path("/tmp/survey")  # a record holds absolute paths
MODEL = HERE / "0.1.0/trained.tflite"
# The arguments of each run, by the name of its record.
RUNS = {
    ".objects.csv.tiledet-resume": "card door.mp4 -m trained.tflite --tile none --no-confirm "
    "--csv objects.csv --crops crops --save-labels set",
    ".map.geojson.tiledet-resume": "map.tif -m trained.tflite --tile 64 --overlap 0 --geojson map.geojson",
    ".built-in.json.tiledet-resume": "card --tile none --coco built-in.json",
}
COMMON = ("--resume", "--json", "--device", "cpu", "--threads", "1")


def make_sources():
    Path("card").mkdir()
    door = PIL.Image.fromarray(draw_door()[..., ::-1])
    for name, sides in (("a.png", {GPS.GPSLatitudeRef: "S", GPS.GPSLongitudeRef: "E"}), ("b.png", {})):
        exif = PIL.Image.Exif()
        exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = "2025:06:01 09:30:05"
        exif.get_ifd(IFD.GPSInfo).update(
            {GPS.GPSLatitude: (20, 30, 0), GPS.GPSLongitude: (130, 15, 0)} | sides
        )
        door.save(f"card/{name}", exif=exif.tobytes())
    film = "ffmpeg -v error -loop 1 -i card/a.png -frames:v 2 -pix_fmt yuv420p door.mp4"
    subprocess.run(film.split(), check=True)
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.05, 0, 500_000, 0, -0.05, 0)}
    profile = {"dtype": "uint8", "nodata": 0, "compress": "deflate"}
    with rasterio.open("map.tif", "w", "GTiff", 6000, 64, 3, **place, **profile) as dataset:  # two windows
        dataset.write(draw_door().transpose(2, 0, 1)[::-1], window=((0, 64), (0, 64)))


def main(checkout, version):
    environment = os.environ | {"PYTHONPATH": str(Path(checkout).resolve())}
    MADE_IN.mkdir()
    os.chdir(MADE_IN)
    make_sources()
    shutil.copy(MODEL, ".")
    for record, arguments in RUNS.items():
        command = [sys.executable, "-m", "tiledet", *arguments.split(), *COMMON]
        with Path(f"{record.split('.')[1]}.jsonl").open("w") as printed:
            subprocess.run(command, env=environment, stdout=printed, check=True)
    Path(MODEL.name).unlink()
    shutil.move(MADE_IN, HERE / "searches" / version)


if __name__ == "__main__":
    main(*sys.argv[1:])
