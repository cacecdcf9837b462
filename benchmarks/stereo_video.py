"""Track lengths, biomass and frame rate on rendered stereo clips of 20 fish, through a model.

The model is `anchor_fish_nano` after 1,200 steps on `write_demo_set(directory, "top", train=300)`.
Seed 0 was used for development.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from rendered_stereo import StereoClip, render_stereo_clip

import mmfish

OFFSET_FRAMES = 7.4
WEIGHT_EXPONENT = 3


def find_true_ids(clip: StereoClip, rows: pd.DataFrame) -> pd.Series:
    """Return, by track id, the rendered fish whose snout is most often the nearest."""
    true_ids = pd.Series(-1, rows.index)
    for index, frame_rows in rows.groupby("frame"):
        labels = clip.get_labels(0, index)
        offsets = (
            frame_rows[["head_x_px", "head_y_px"]].to_numpy()[:, None] - labels.keypoints[:, 0]
        )
        true_ids[frame_rows.index] = labels.track_ids[
            np.linalg.norm(offsets, axis=2).argmin(axis=1)
        ]
    return true_ids.groupby(rows["track_id"]).agg(lambda ids: ids.mode()[0])


def score_clip(model: Path, directory: Path, seed: int) -> pd.DataFrame:
    clip = render_stereo_clip(offset_frames=OFFSET_FRAMES, seed=seed)
    left, right = paths = [directory / f"{seed}_{name}.mp4" for name in ("left", "right")]
    for side, path in enumerate(paths):
        if not path.exists():
            clip.write_video(path, (side,))
    start = time.process_time()
    mmfish.measure(left, model=model)
    middle = time.process_time()
    result = mmfish.measure(left, right=right, camera=clip.rig, model=model)
    rate_ratio = (middle - start) / (time.process_time() - middle)
    tracks = result.to_dataframe("fish").query("flags == ''")
    true_ids = find_true_ids(clip, result.to_dataframe())[tracks["track_id"]].to_numpy()
    lengths, expected = tracks["length_mm"], clip.lengths_mm[true_ids]
    biomass_ratio = (lengths**WEIGHT_EXPONENT).sum() / (clip.lengths_mm**WEIGHT_EXPONENT).sum()
    scores = pd.DataFrame(
        {
            "length_bias": lengths / expected - 1,
            "length_error": (lengths / expected - 1).abs(),
            "within_interval": (lengths - expected).abs() <= 1.96 * tracks["length_sd_mm"],
            "speed_error": (tracks["speed_mm_s"] / clip.speeds_mm_s[true_ids] - 1).abs(),
        }
    )
    print(
        f"seed {seed}: {len(tracks)} tracks of {len(set(true_ids))} fish, biomass error "
        f"{biomass_ratio - 1:+.1%}, offset {result.time_offset * clip.fps:.2f} frames, "
        f"{rate_ratio:.0%} of one view's frames per CPU second, {scores.mean().round(4).to_dict()}"
    )
    return scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="trained on rendered top-view fish")
    parser.add_argument("directory", type=Path, help="receives the rendered videos")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    args = parser.parse_args()
    args.directory.mkdir(parents=True, exist_ok=True)
    mmfish.load(args.model)  # imports the runtime before anything is timed
    print(pd.concat([score_clip(args.model, args.directory, seed) for seed in args.seeds]).mean())
