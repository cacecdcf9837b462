"""Trains, predicts and measures with a marker, through the installed `mmfish` command."""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

import mmfish
from mmfish.synthetic import write_demo_set

STEP_COUNT = 150
MARKER_SIDE_PX = 120
MARKER_SIDE_MM = 60


def run_mmfish(*arguments: object) -> None:
    subprocess.run([Path(sys.executable).with_name("mmfish"), *map(str, arguments)], check=True)


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def add_marker(source: Path, target: Path) -> None:
    """Extend the image downward with a white strip that contains one ArUco marker."""
    image = cv2.imread(str(source))
    dictionary = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)
    strip = np.full((MARKER_SIDE_PX + 40, *image.shape[1:]), 255, np.uint8)
    marker = dictionary.generateImageMarker(0, MARKER_SIDE_PX)
    strip[20:-20, 20 : 20 + MARKER_SIDE_PX] = marker[..., None]
    cv2.imwrite(str(target), np.vstack([image, strip]))


def run_smoke_test(directory: Path) -> None:
    data, model, photo = directory / "data", directory / "model", directory / "photo.png"
    write_demo_set(data, "top", train=40, val=4)
    run_mmfish("train", data, "--minutes", 0.1, "--out", directory / "untrained")

    # A budget in steps gives a model that finds fish on a machine of any speed.
    config = Path(mmfish.config_path("anchor_fish_pico"))
    tool = config.parents[1] / "tools" / "train.py"
    options = "--cfg-options", f"labels={data}", f"train_cfg.max_iters={STEP_COUNT}"
    subprocess.run([sys.executable, tool, config, "--work-dir", directory, *options], check=True)
    run_mmfish(
        "export", config, directory / f"iter_{STEP_COUNT}.pth", "--val", data, "--out", model
    )

    run_mmfish("predict", model, data / "val", "--out", directory / "fish.csv")
    assert read_rows(directory / "fish.csv"), "predict found no fish"

    add_marker(min((data / "val").glob("*.jpg")), photo)
    options = "--model", model, "--aruco", MARKER_SIDE_MM, "--dictionary", "4X4_50"
    run_mmfish("measure", photo, *options, "--out", directory / "lengths.csv")
    rows = read_rows(directory / "lengths.csv")
    assert rows, "measure found no fish"
    scales = [float(row["length_mm"]) / float(row["length_px"]) for row in rows]
    np.testing.assert_allclose(np.median(scales), MARKER_SIDE_MM / MARKER_SIDE_PX, rtol=0.02)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_smoke_test(Path(temporary_directory))
    print("Smoke test passed.")
