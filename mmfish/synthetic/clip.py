"""Renders clips of swimming fish with known speeds and tail-beat frequencies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mmfish.geometry.points import to_xy
from mmfish.structures import Fish
from mmfish.synthetic.anatomy import ANATOMIES, View
from mmfish.synthetic.placement import ValueRange, render_scene, sample_range
from mmfish.synthetic.scene import Scene
from mmfish.synthetic.swimmer import Swimmer

# Stride length: fork lengths advanced per tail beat. Chosen empirically.
_STRIDE_LENGTH = 0.6
# The maximum curvature of a path, in radians per fork length. Chosen empirically.
_MAX_CURVATURE = 1.6


@dataclass(frozen=True)
class Clip:
    """A sequence of scenes, rendered on demand. The arrays are indexed by track id."""

    frames: list[list[Swimmer]]
    size: tuple[int, int]
    view: View
    seed: int
    fps: float
    lengths: np.ndarray  # pixels along the midline
    speeds: np.ndarray  # pixels per second, of the midline centroid
    tail_beats: np.ndarray  # hertz

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> Scene:
        return Scene(self.frames[index], self.size, self.view, self.seed, index % len(self))

    def __iter__(self) -> Iterator[Scene]:
        return (self[index] for index in range(len(self)))

    def points(self) -> list[Fish]:
        """Return each frame's keypoints (also outside the image) and track ids, unrendered."""
        return [build_keypoint_labels(swimmers, self.view) for swimmers in self.frames]


def build_keypoint_labels(swimmers: Sequence[Swimmer], view: View = "top") -> Fish:
    """Return the keypoints and track ids of `swimmers`, without clipping to the image."""
    body_keypoints = ANATOMIES[view].keypoints
    image_keypoints = np.reshape(
        [swimmer.to_image(body_keypoints) for swimmer in swimmers], (-1, len(body_keypoints))
    )
    return Fish.create(to_xy(image_keypoints), track_ids=[swimmer.track_id for swimmer in swimmers])


def render_clip(
    size: tuple[int, int] = (384, 256),
    view: View = "top",
    count: int = 5,
    length: ValueRange = (60, 100),
    *,
    frames: int = 60,
    fps: float = 30.0,
    speed: ValueRange = (1.0, 2.0),
    seed: int = 0,
) -> Clip:
    """Simulate fish that swim at constant speeds and may cross each other.

    In top view they turn at the walls of a tank. In side view they pass the camera, and a fish
    that leaves the image re-enters on the opposite side with a new track id.

    Args:
        size: Image width and height in pixels.
        view: "side" or "top".
        count: The number of fish.
        length: Fork length in pixels: one value, or a range to sample from.
        frames: The number of frames.
        fps: Frames per second.
        speed: Fork lengths per second: one value, or a range to sample from.
        seed: Determines the output.
    """
    rng = np.random.default_rng([seed, 1])
    initial_swimmers = render_scene(size, view, count, length, seed=seed, pitch=10).swimmers
    sampled_speeds = [sample_range(rng, speed) for _ in initial_swimmers]
    paths = [
        _simulate_path(rng, fish, relative_speed / fps, frames, size, view)
        for fish, relative_speed in zip(initial_swimmers, sampled_speeds, strict=True)
    ]
    track_ids: dict[tuple[int, int], int] = {}
    frame_swimmers: list[list[Swimmer]] = [[] for _ in range(frames)]
    for index, swimmers in enumerate(frame_swimmers):
        for row, path in enumerate(paths):
            fish, wrap_count = path[index]
            if view == "top" or _is_in_image(fish, size[0]):
                swimmers.append(
                    replace(fish, track_id=track_ids.setdefault((row, wrap_count), len(track_ids)))
                )
    lengths = np.array([initial_swimmers[row].length for row, _ in track_ids])
    relative_speed = np.array([sampled_speeds[row] for row, _ in track_ids])
    return Clip(
        frame_swimmers,
        size,
        view,
        seed,
        fps,
        lengths,
        relative_speed * lengths,
        relative_speed / _STRIDE_LENGTH,
    )


def _is_in_image(fish: Swimmer, width: int) -> bool:
    return bool(((fish.midline.real >= 0) & (fish.midline.real < width)).any())


def _simulate_path(
    rng: np.random.Generator,
    fish: Swimmer,
    step: float,
    frames: int,
    size: tuple[int, int],
    view: View,
) -> list[tuple[Swimmer, int]]:
    """Return the fish and its wrap-around count in each frame, advancing `step` fork lengths."""
    extent = np.array(size, dtype=float)
    margin = np.minimum(1.5 * fish.length, extent / 2)
    position = np.array([fish.x, fish.y])
    if view == "top":
        position = extent / 2 + (position - extent / 2) * (1 - margin / extent) ** 2
    heading, curvature, steering_noise, path = np.radians(fish.heading), 0.0, 0.0, []
    for index in range(frames):
        wrap_count, x = divmod(position[0] + fish.length, size[0] + 2 * fish.length)
        current = replace(
            fish,
            x=position[0] if view == "top" else x - fish.length,
            y=position[1],
            heading=np.degrees(heading) % 360,
            bend=0.7 * np.degrees(curvature) * ANATOMIES[view].flexibility,
            phase=fish.phase + index * step / _STRIDE_LENGTH,
        )
        path.append((current, 0 if view == "top" else int(wrap_count)))

        steering_noise = steering_noise * np.exp(-step) + rng.normal(0, 0.5 * np.sqrt(step))
        inward = (position.clip(margin, extent - margin) - position) / margin
        if view == "side":
            target_curvature = _compute_heading_error(
                complex(1 if fish.mirrored else -1, 0.5 * inward[1]), heading
            )
            target_curvature += 0.3 * steering_noise
        else:
            avoidance_weight = min(1.0, 4 * np.hypot(*inward))
            target_curvature = (
                1 - avoidance_weight
            ) * steering_noise + 2 * avoidance_weight * _compute_heading_error(
                complex(*inward), heading
            )
        curvature += (
            np.clip(target_curvature, -_MAX_CURVATURE, _MAX_CURVATURE) - curvature
        ) * -np.expm1(-6 * step)
        heading += curvature * step
        position = position + step * fish.length * np.array([np.cos(heading), np.sin(heading)])
    return path


def _compute_heading_error(direction: complex, heading: float) -> float:
    """Return the signed angle in radians from `heading` to `direction`."""
    return float(np.angle(direction * np.exp(-1j * heading)))
