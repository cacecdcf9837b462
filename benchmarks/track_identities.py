"""Scores identities across cuts in a real clip, against `--reidentify` on the uncut clip.

An identity agrees if at least 98% of its detections that touch no other fish have one id. A link is
wrong if the detections on its two sides belong to different fish of the uncut run.
"""

from __future__ import annotations

import argparse
import resource
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
from cut_video import CutMode, cut_video
from scipy.optimize import linear_sum_assignment

import mmfish

FRAME_COUNT, FPS, FISH_COUNT = 508, 28, 8
MATCH_RADIUS = 15  # pixels; the fish are about 60 long
MIN_AGREEMENT = 0.98
MIN_PART_FRAMES = 15  # between two cuts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds zebrafish-idtracker")
    parser.add_argument("model", type=Path, help="trained on `mmfish label` of that clip")
    parser.add_argument("work", type=Path, help="caches the clips and the uncut run")
    parser.add_argument("--seed", type=int, default=100, help="of the positions of the cuts")
    parser.add_argument("--clips", nargs="+", help="the names of the clips to run; by default all")
    parser.add_argument("--idtracker", type=Path, help="run this `idtrackerai` instead of mmfish")
    parser.add_argument(
        "--idtracker-options", default="", help="its further options, as one string"
    )
    args = parser.parse_args()
    source = args.data / "zebrafish-idtracker" / "test_B.avi"
    args.work.mkdir(parents=True, exist_ok=True)
    if not (reference_path := args.work / "uncut.csv").exists():
        mmfish.track(args.model, source, reference_path, reidentify=True)
    reference = select_clear_rows(pd.read_csv(reference_path))

    for name, (ranges, mode) in draw_cuts(args.seed).items():
        if args.clips and name not in args.clips:
            continue
        video = args.work / f"{name}-{args.seed}.mp4"
        indices = np.array(cut_video(source, video, ranges, mode))
        for method in ["idtracker.ai"] if args.idtracker else ["reidentify", "plain"]:
            start_cpu, start = measure_cpu_seconds(), time.perf_counter()
            if args.idtracker:
                rows = run_idtracker(args.idtracker, video, args.idtracker_options)
            else:
                result = mmfish.track(args.model, video, reidentify=method == "reidentify")
                rows = result.to_dataframe()
            cpu, wall = measure_cpu_seconds() - start_cpu, time.perf_counter() - start
            scores = score_rows(rows.assign(frame=indices[rows["frame"]]), reference)
            print(f"{name} {ranges}, {method}: {scores}; {cpu:.0f} s CPU, {wall:.0f} s", flush=True)


def draw_cuts(seed: int) -> dict[str, tuple[list[range], CutMode]]:
    """Three cuts of 3 to 5 s, each alone and all in one clip, and a cover of 2 s."""
    random = np.random.default_rng(seed)
    lengths = random.integers(3 * FPS, 5 * FPS + 1, 3)
    spare_count = FRAME_COUNT - lengths.sum() - 4 * MIN_PART_FRAMES
    parts = MIN_PART_FRAMES + (spare_count * random.dirichlet([4] * 4)[:3]).astype(int)
    stops = np.cumsum(parts + lengths).tolist()
    cuts = [range(stop - length, stop) for stop, length in zip(stops, lengths, strict=True)]
    cover_start = int(random.integers(FPS, FRAME_COUNT - 3 * FPS))
    return {
        "first": (cuts[:1], "closed"),
        "second": (cuts[1:2], "kept"),
        "third": (cuts[2:], "closed"),
        "all-kept": (cuts, "kept"),
        "all-closed": (cuts, "closed"),
        "cover": ([range(cover_start, cover_start + 2 * FPS)], "covered"),
    }


def measure_cpu_seconds() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def run_idtracker(program: Path, video: Path, options: str) -> pd.DataFrame:
    options += f" --intensity_ths 0 135 --area_ths 150 10000 --number_of_animals {FISH_COUNT}"
    # Its exit status is 1 on success too. A failure leaves no trajectories to read.
    subprocess.run([program, "--track", "--video_paths", video, *options.split()], check=False)
    path = video.with_name(f"session_{video.stem}") / "trajectories" / "trajectories.npy"
    points = np.load(path, allow_pickle=True).item()["trajectories"]  # (frames, fish, 2)
    frames, track_ids = np.nonzero(np.isfinite(points[..., 0]))
    x, y = points[frames, track_ids].T
    return pd.DataFrame({"frame": frames, "track_id": track_ids, "x_px": x, "y_px": y, "flags": ""})


def select_clear_rows(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[~rows["flags"].fillna("").str.contains("touching|interpolated")]


def score_rows(rows: pd.DataFrame, reference: pd.DataFrame) -> str:
    is_doubtful = rows["flags"].fillna("").str.contains("doubtful_link")
    rows = rows.assign(doubts=is_doubtful.groupby(rows["track_id"]).cumsum())
    pairs = select_clear_rows(rows).merge(reference, on="frame", suffixes=("", "_uncut"))
    offsets = pairs[["x_px", "y_px"]].to_numpy() - pairs[["x_px_uncut", "y_px_uncut"]].to_numpy()
    pairs = pairs[np.hypot(*offsets.T) < MATCH_RADIUS].sort_values("frame")
    counts = pd.crosstab(pairs["track_id_uncut"], pairs["track_id"]).to_numpy()
    fish, tracks = linear_sum_assignment(counts, maximize=True)
    agreements = counts[fish, tracks] / counts.sum(axis=1)[fish]
    changes = pairs.groupby("track_id")[["track_id_uncut", "doubts"]].diff().dropna() != 0
    is_wrong = changes["track_id_uncut"]
    return (
        f"{(agreements >= MIN_AGREEMENT).sum()} of {len(counts)} identities agree "
        f"({counts[fish, tracks].sum() / counts.sum():.1%} of detections), "
        f"{rows['track_id'].nunique()} ids, {changes['doubts'][is_wrong].sum()} of "
        f"{is_wrong.sum()} wrong links flagged, {is_doubtful.sum()} flags in {len(rows)} rows"
    )


if __name__ == "__main__":
    main()
