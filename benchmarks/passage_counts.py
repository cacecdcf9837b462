"""Net counts by species at a counting line, on rendered passages through a trained box model.

    python benchmarks/passage_counts.py WORK_DIRECTORY [--seeds 10 11 12] [--minutes 4]

Fish of two species pass a window, alone or in overlapping pairs. Some swim downstream, some turn
back before or after the line, and some hover on it. The model, videos and detections are cached.
"""

from __future__ import annotations

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from rendered_video import encode_video

import mmfish
from mmfish.io.media.images import write_image
from mmfish.structures import Fish, Frame, LabelSet, Skeleton
from mmfish.synthetic import Clip, Swimmer, render_scene

WIDTH, HEIGHT, FPS = 384, 224, 20
LINE = {"name": "gate", "type": "line", "points": [[WIDTH / 2, 0], [WIDTH / 2, HEIGHT]]}
SPECIES = ("trout", "mackerel")
APPEARANCE_INDICES = (0, 3)
LENGTH_RANGE = 50, 80
ARRIVALS_PER_SECOND, PAIR_PROBABILITY, DOWNSTREAM_PROBABILITY = 1.5, 0.25, 0.15
MANEUVER_PROBABILITIES = {"pass": 0.7, "turn": 0.15, "hover": 0.1, "hover and turn": 0.05}


def simulate_fish(rng: np.random.Generator, y: float, sign: int) -> list[Swimmer]:
    """Return one fish in each frame from its entry to its exit. `sign` 1 enters on the left."""
    length, speed = rng.uniform(*LENGTH_RANGE), rng.uniform(2, 4.5)
    maneuver = rng.choice(list(MANEUVER_PROBABILITIES), p=list(MANEUVER_PROBABILITIES.values()))
    fish = Swimmer(0, 0, 0, length, tail_amplitude=20, girth=rng.uniform(0.85, 1.15))
    fish = replace(fish, appearance_index=rng.choice(APPEARANCE_INDICES), haze=rng.uniform(0, 0.3))
    position = complex(WIDTH / 2 - sign * (WIDTH / 2 + 0.6 * length), y)
    heading, drift, phase, path = np.angle(sign), 0.0, rng.random(), []
    hover_frames = round(FPS * rng.uniform(2, 4)) if "hover" in maneuver else 0
    turn_offset = 0 if hover_frames else rng.uniform(-1.2, 1.2) * length
    will_turn = "turn" in maneuver
    while abs(position.real - WIDTH / 2) < WIDTH / 2 + 0.61 * length:
        advance, step = sign * (position.real - WIDTH / 2), speed * length / FPS
        if hover_frames and advance > -0.3 * length:
            hover_frames -= 1
            step = 0.3 * (0.2 * length * np.sin(hover_frames / 3) - advance)
        elif will_turn and advance > turn_offset:
            sign, will_turn = -sign, False
        drift = 0.9 * drift + rng.normal(0, 0.08)
        inward = (np.clip(position.imag, 40, HEIGHT - 40) - position.imag) / 30
        error = np.angle(complex(sign, drift + inward) * np.exp(-1j * heading))
        if abs(error) > 2:  # a turn goes toward the middle of the channel
            error = np.copysign(error, (HEIGHT / 2 - position.imag) * np.cos(heading))
        turn = np.clip(0.4 * error, -0.35, 0.35)
        heading, phase = heading + turn, phase + 0.2
        position += step * np.exp(1j * heading) * (1 - 1.5 * abs(turn))
        pose = {"heading": np.degrees(heading) % 360, "bend": 200 * turn, "phase": phase}
        path.append(replace(fish, x=position.real, y=position.imag, **pose))
    return path


def simulate_passage(seed: int, fish_count: int) -> tuple[Clip, Counter[str]]:
    """Return the clip, and the true net count of each species."""
    rng, start, y, sign = np.random.default_rng(seed), 0.0, HEIGHT / 2, 1
    frames: list[list[Swimmer]] = []
    net_counts: Counter[str] = Counter()
    for track_id in range(fish_count):
        if rng.random() < PAIR_PROBABILITY:  # overlaps the previous fish
            start, y = start + rng.uniform(0, 4), y + rng.choice([-1, 1]) * rng.uniform(5, 25)
        else:
            start += rng.exponential(FPS / ARRIVALS_PER_SECOND)
            y, sign = (
                rng.uniform(25, HEIGHT - 25),
                -1 if rng.random() < DOWNSTREAM_PROBABILITY else 1,
            )
        path = simulate_fish(rng, y, sign)
        frames += [[] for _ in range(int(start) + len(path) - len(frames))]
        for swimmers, fish in zip(frames[int(start) :], path, strict=False):
            swimmers.append(replace(fish, track_id=track_id))
        species = SPECIES[APPEARANCE_INDICES.index(path[0].appearance_index)]
        net_counts[species] += int(path[-1].x > WIDTH / 2) - int(path[0].x > WIDTH / 2)
    return Clip(frames, (WIDTH, HEIGHT), "top", seed, FPS, *np.zeros((3, 0))), net_counts


def write_training_labels(directory: Path, image_count: int = 300) -> Path:
    """Write frames of other passages, on other backgrounds, with upright boxes and species."""
    path, frames, rng = directory / "boxes.json", [], np.random.default_rng(1000)
    if path.exists():
        return path
    for number in range(1, image_count + 1):
        if number % 3 == 0:  # any heading
            scene = render_scene((WIDTH, HEIGHT), "top", 6, LENGTH_RANGE, seed=1000 + number)
            swimmers = [
                replace(fish, appearance_index=rng.choice(APPEARANCE_INDICES))
                for fish in scene.swimmers
            ]
            scene = replace(scene, swimmers=swimmers)
        else:
            clip, _ = simulate_passage(1000 + number, 8)
            scene = clip[int(np.argmax([len(swimmers) for swimmers in clip.frames]))]
        boxes = scene.fish.boxes
        categories = [APPEARANCE_INDICES.index(fish.appearance_index) for fish in scene.swimmers]
        fish = Fish.create(np.empty((len(boxes), 0, 2)), boxes=boxes, categories=categories)
        fish = fish[(boxes[:, 2:] - boxes[:, :2]).min(axis=1) > 6]
        frames.append(Frame(directory / "images" / f"{number}.jpg", WIDTH, HEIGHT, fish, number))
        write_image(frames[-1].path, scene.pixels)
    mmfish.write_labels(LabelSet(path, Skeleton(), frames, SPECIES, (1, 2)), path, "coco")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seeds", type=int, nargs="*", default=[10, 11, 12])
    parser.add_argument("--fish", type=int, default=250)
    parser.add_argument("--minutes", type=float, default=4)
    arguments = parser.parse_args()
    model = arguments.directory / "model"
    if not (model / "model.json").exists():
        mmfish.train(write_training_labels(arguments.directory), model, minutes=arguments.minutes)
    print("| Seed | Frames | Tracks | Species | True net | Counted net |\n" + "|---" * 6 + "|")
    for seed in arguments.seeds:
        clip, expected = simulate_passage(seed, arguments.fish)
        video = encode_video(clip, arguments.directory / f"passage-{seed}-{arguments.fish}.mp4")
        result = mmfish.track(model, video, regions=[LINE])
        counted = result.to_dataframe("lines").set_index("species")["net"]
        for name in SPECIES:
            cells = seed, result.frames, result.tracks, name, expected[name], counted[name]
            print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()
