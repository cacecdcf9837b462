"""Renders swimming fish as a stereo pair sees them, with known lengths in millimeters.

Each fish is a flat, bending sprite that swims in a tilted plane of its own.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from mmfish.geometry.points import to_complex, to_xy
from mmfish.morphometry.calibration.rig import StereoRig
from mmfish.morphometry.camera import Camera
from mmfish.structures import Fish
from mmfish.synthetic.anatomy import ANATOMIES
from mmfish.synthetic.background import render_background
from mmfish.synthetic.clip import Clip, render_clip
from mmfish.synthetic.scene import blend_fish
from mmfish.synthetic.swimmer import Swimmer

SUBSTEP_COUNT = 5  # simulation steps per frame, and so the resolution of the time offset
# The scene, chosen empirically.
DISTANCE_MM, BASELINE_MM = 2000.0, 500.0  # the optical axes meet at that distance
_DEPTH_SPREAD, _BACKGROUND_DEPTH = 0.12, 1.5  # relative to DISTANCE_MM
_MAX_TILT_DEG = 20.0
_TANK_FRACTION = 0.9  # of the image's width and height


@dataclass(frozen=True)
class StereoClip:
    """A pair of videos, rendered on demand. A `side` is 0 for left and 1 for right."""

    rig: StereoRig
    motion: Clip  # in the coordinates of each fish's plane, at SUBSTEP_COUNT steps per frame
    planes: np.ndarray  # (N, 3, 3) by track id: maps (x, y, 1) to left camera mm
    frame_count: int
    first_steps: tuple[int, int]  # the simulation step of each side's first frame

    @property
    def fps(self) -> float:
        return self.motion.fps / SUBSTEP_COUNT

    @property
    def time_offset(self) -> float:
        """The seconds by which an event is later in the right video."""
        return (self.first_steps[0] - self.first_steps[1]) / self.motion.fps

    @property
    def lengths_mm(self) -> np.ndarray:
        """(N,) fork lengths along the midline."""
        return self.motion.lengths * np.linalg.norm(self.planes[:, :, 0], axis=1)

    @property
    def speeds_mm_s(self) -> np.ndarray:
        return self.motion.speeds / self.motion.lengths * self.lengths_mm

    def get_labels(self, side: int, index: int) -> Fish:
        """Return the keypoints and track ids of a frame, also those outside the image."""
        swimmers, body_points = self._get_swimmers(side, index), ANATOMIES["top"].keypoints
        keypoints = [self._project(side, fish, body_points) for fish in swimmers]
        return Fish.create(keypoints, track_ids=[fish.track_id for fish in swimmers])

    def render_frame(self, side: int, index: int) -> np.ndarray:
        """Return (H, W, 3) uint8 RGB."""
        rays, background = self._rays[side], self._backgrounds[side]
        canvas = background.copy()
        for fish in self._get_swimmers(side, index):
            outline = self._project(side, fish, ANATOMIES["top"].outline)
            corners = [outline.min(axis=0) - 2, outline.max(axis=0) + 3]
            (left, top), (right, bottom) = np.clip(corners, 0, rays.shape[1::-1]).astype(int)
            if left < right and top < bottom:
                region = np.s_[top:bottom, left:right]
                points = self._intersect_plane(side, rays[region], self.planes[fish.track_id])
                blend_fish(canvas[region], background[region], fish, "top", to_complex(points))
        noise = np.random.default_rng([self.motion.seed, side, index]).random(canvas.shape, "f4")
        return cv2.addWeighted(canvas, 1, noise, 6, -3, dtype=cv2.CV_8U)

    def write_video(self, path: Path, sides: tuple[int, ...]) -> Path:
        """Write one side as H.264, or both side by side."""
        import av

        with av.open(str(path), "w") as container:
            stream = container.add_stream(
                "h264", round(self.fps), {"crf": "16", "preset": "veryfast"}
            )
            stream.codec_context.height, width = self._rays[0].shape[:2]
            stream.codec_context.width = width * len(sides)
            for index in range(self.frame_count):
                pixels = np.hstack([self.render_frame(side, index) for side in sides])
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
            container.mux(stream.encode())
        return path

    def _get_swimmers(self, side: int, index: int) -> list[Swimmer]:
        """Return the fish of a frame from far to near."""
        swimmers = self.motion.frames[self.first_steps[side] + SUBSTEP_COUNT * index]
        return sorted(
            swimmers, key=lambda fish: -self.planes[fish.track_id, 2] @ [fish.x, fish.y, 1]
        )

    def _project(self, side: int, fish: Swimmer, body_points: np.ndarray) -> np.ndarray:
        plane = self.planes[fish.track_id]
        return self.rig.project(to_xy(fish.to_image(body_points)) @ plane[:, :2].T + plane[:, 2])[
            side
        ]

    def _intersect_plane(self, side: int, rays: np.ndarray, plane: np.ndarray) -> np.ndarray:
        if side:
            plane = self.rig.rotation @ plane + np.outer(self.rig.translation, [0, 0, 1])
        points = rays @ np.linalg.inv(plane).T
        return points[..., :2] / points[..., 2:]

    @cached_property
    def _rays(self) -> list[np.ndarray]:
        """The (H, W, 3) ray of each pixel of each side."""
        pixels = np.indices(self.rig.left.size or ()).T + 0.5
        cameras = self.rig.left, self.rig.right
        return [camera.unproject(pixels).reshape(*pixels.shape[:2], 3) for camera in cameras]

    @cached_property
    def _backgrounds(self) -> list[np.ndarray]:
        height, width = self._rays[0].shape[:2]
        texture = render_background(np.random.default_rng(self.motion.seed), width, height, "top")
        plane = _BACKGROUND_DEPTH * DISTANCE_MM * np.linalg.inv(self.rig.left.matrix)
        maps = [
            self._intersect_plane(side, self._rays[side], plane).astype("f4") for side in (0, 1)
        ]
        return [
            cv2.remap(texture, m, None, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT) for m in maps
        ]


def render_stereo_clip(
    size: tuple[int, int] = (960, 640),
    count: int = 20,
    *,
    frames: int = 150,
    fps: int = 30,
    offset_frames: float = 0.0,
    k1: float = -0.15,
    seed: int = 0,
) -> StereoClip:
    """Simulate fish that are seen from above, bend and cross at different depths.

    Args:
        size: The width and height of each view. The fish are about 65 to 95 pixels long.
        count: The number of fish.
        frames: The number of frames of each video.
        fps: Frames per second.
        offset_frames: By how many frames an event is later in the right video.
        k1: The radial distortion of the left lens. The right lens has 80% of it.
        seed: Determines the output.
    """
    offset_steps = round(offset_frames * SUBSTEP_COUNT)
    tank_size = round(size[0] * _TANK_FRACTION), round(size[1] * _TANK_FRACTION)
    step_count = frames * SUBSTEP_COUNT + abs(offset_steps)
    motion = render_clip(
        tank_size, "top", count, (65, 95), frames=step_count, fps=fps * SUBSTEP_COUNT, seed=seed
    )
    rng, planes = np.random.default_rng([seed, 2]), np.empty((count, 3, 3))
    for plane in planes:
        tilt, direction = np.radians(rng.uniform(0, [_MAX_TILT_DEG, 360]))
        rotation = cv2.Rodrigues(tilt * np.array([np.cos(direction), np.sin(direction), 0]))[0]
        depth = DISTANCE_MM * (1 + _DEPTH_SPREAD * rng.uniform(-1, 1))
        plane[:, :2] = rotation[:, :2] * depth / max(size)
        plane[:, 2] = np.array([0, 0, depth]) - plane[:, :2] @ np.divide(tank_size, 2)
    rotation = cv2.Rodrigues(np.array([0.01, np.arctan(BASELINE_MM / DISTANCE_MM), 0.02]))[0]
    cameras = [Camera.from_radial_distortion(k1 * factor, size) for factor in (1, 0.8)]
    rig = StereoRig(cameras[0], cameras[1], rotation, -BASELINE_MM * rotation[:, 0])
    return StereoClip(rig, motion, planes, frames, (max(offset_steps, 0), max(-offset_steps, 0)))
