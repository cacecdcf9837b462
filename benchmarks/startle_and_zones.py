"""The peak speed of rendered startles, and zone times, through a keypoint model of top-view fish.

    python benchmarks/startle_and_zones.py MODEL WORK_DIRECTORY [--seeds 0 1 2]

A fish cruises, bends into a C while it turns, and escapes at 25 body lengths per second.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
from rendered_video import encode_video

import mmfish
from mmfish.synthetic import Clip, Swimmer

SIZE, LENGTH, FPS, FRAME_COUNT, ONSET_FRAME = (512, 384), 80, 30, 45, 25
CRUISING_SPEED, PEAK_SPEED, DECAY_SECONDS = 80, 1982, 0.08  # pixels per second
ZONE_EDGE = 230  # the zone is to the right of this x
ZONE = {"name": "right", "type": "zone", "points": [[ZONE_EDGE, 0], SIZE]}


def simulate_startle(seed: int) -> tuple[Clip, np.ndarray]:
    """Return the clip, and the complex center of its fish in each frame."""
    rng, frames = np.random.default_rng(seed), np.arange(FRAME_COUNT) - ONSET_FRAME
    turn = rng.choice([-1, 1]) * rng.uniform(120, 170)
    headings = np.interp(frames, [-2, 0], [0, turn])
    bends = np.sign(turn) * np.interp(frames, [-3, -1, 0, 1], [0, 200, 100, 0])
    burst = np.where(frames >= 0, np.exp(-frames.clip(0) / FPS / DECAY_SECONDS), 0)
    speeds = CRUISING_SPEED + (PEAK_SPEED - CRUISING_SPEED) * burst
    steps = speeds / FPS * np.exp(1j * np.radians(headings))
    centers = complex(210, 192 - 60 * np.sign(turn)) + steps.cumsum() - steps
    swimmers = [
        [Swimmer(z.real, z.imag, heading % 360, LENGTH, bend, 20, i / 10, appearance_index=seed)]
        for i, (z, heading, bend) in enumerate(zip(centers, headings, bends, strict=True))
    ]
    return Clip(swimmers, SIZE, "top", seed, FPS, *np.zeros((3, 0))), centers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(6))
    arguments = parser.parse_args()
    model = mmfish.load(arguments.model)
    print("| Seed | Tracks | Peak error | Interpolated rows | Zone error (frames) | Entries |")
    print("|---" * 6 + "|")
    for seed in arguments.seeds:
        clip, centers = simulate_startle(seed)
        video = encode_video(clip, arguments.directory / f"startle-{seed}.mp4")
        result = mmfish.track(model, video, regions=[ZONE])
        rows, zones = result.to_dataframe(), result.to_dataframe("zones")
        zone_error = zones["time_inside_s"].sum() * FPS - np.sum(centers.real >= ZONE_EDGE)
        print(
            f"| {seed} | {result.tracks} | {rows['speed_px_s'].max() / PEAK_SPEED - 1:+.1%} "
            f"| {rows['flags'].str.contains('interpolated').sum()} | {zone_error:+.0f} "
            f"| {zones['entries'].sum()} |"
        )


if __name__ == "__main__":
    main()
