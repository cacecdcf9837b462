"""Stereo lengths against StereoMorph's, and head matching in rectified pairs of a crowded tank.

REEF has left.json, right.json (COCO, with `true_pair`), right/, calibration.txt and lengths.csv.
TANK has left/, right/ and head_boxes.json, which lists the left and right boxes of each frame.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import mmfish


def score_reef(directory: Path, left: str, right: str) -> str:
    result = mmfish.measure(
        directory / left, right=directory / right, camera=directory / "calibration.txt"
    )
    rows = result.to_dataframe()
    labels = json.loads((directory / (left if left.endswith(".json") else right)).read_text())
    stems = {image["id"]: int(Path(image["file_name"]).stem) for image in labels["images"]}
    keys = [(stems[fish["image_id"]], fish["true_pair"]) for fish in labels["annotations"]]
    expected = pd.read_csv(directory / "lengths.csv", index_col=[0, 1])["length_mm"][keys]
    errors = (rows["length_mm"] / expected.to_numpy() - 1).abs().fillna(np.inf)
    is_flagged = rows["flags"] != ""
    return (
        f"{left} + {right}: {len(rows)} fish, median error {errors.median():.2%}, maximum "
        f"{errors.max():.2%}, {(errors <= 0.1).mean():.0%} within 10%, {is_flagged.sum()} flagged, "
        f"{(errors[~is_flagged] > 0.1).sum()} unflagged above 10%"
    )


def score_tank(directory: Path) -> str:
    frames = json.loads((directory / "head_boxes.json").read_text())
    images = [
        {"id": index, "file_name": str(directory.absolute() / "left" / f"{name}.jpg")}
        for index, name in enumerate(frames)
    ]
    annotations = [
        {"image_id": index, "category_id": 1, "bbox": box}
        for index, frame in enumerate(frames.values())
        for box in frame["left"]
    ]
    labels = {
        "images": images,
        "annotations": annotations,
        "categories": [{"id": 1, "name": "head"}],
    }
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "left.json")
        path.write_text(json.dumps(labels))
        rows = mmfish.measure(path, right=directory / "right", rectified=True).to_dataframe()
    names = dict.fromkeys(Path(image).stem for image in rows["image"])
    boxes = np.array([box for name in names for box in frames[name]["right"]])
    offsets = rows[["right_x_px", "right_y_px"]].to_numpy() - boxes[:, :2] - boxes[:, 2:] / 2
    is_found = np.linalg.norm(offsets, axis=1) <= boxes[:, 2] / 4
    is_flagged = rows["flags"].str.contains("match").to_numpy()
    return (
        f"{is_found.sum()} of {len(boxes)} heads ({is_found.mean():.1%}) within a quarter of their "
        f"width, {is_flagged.sum()} flagged, {(~is_found & ~is_flagged).sum()} unflagged misses"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reef", type=Path)
    parser.add_argument("--tank", type=Path)
    args = parser.parse_args()
    if args.reef:
        for views in (("left.json", "right.json"), ("left.json", "right"), ("left", "right.json")):
            print(score_reef(args.reef, *views))
    if args.tank:
        print(score_tank(args.tank))
