"""Labels rendered faint fish and fish with clear tails, and compares their lengths with the truth.

python benchmarks/faint_fish.py WORK [--seeds 0 1 2]
"""

import argparse
import shutil
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from pathlib import Path

import av
import cv2
import numpy as np

import mmfish
from mmfish.io.atomic import write_atomically
from mmfish.synthetic import Clip, Scene, render_clip
from mmfish.synthetic.anatomy import ANATOMIES

# The opacity along the fish, from the snout (0) to the tail fork (1). The eyes are always opaque.
OPACITIES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "opaque": np.ones_like,
    "25% opacity": lambda u: np.full_like(u, 0.25),
    "clear tail": lambda u: np.interp(u, [0.62, 0.68], [1, 0.15]),
}
# A backlit dish in monochrome, and the renderer's floor. There, each part of a fish casts a shadow
# in proportion to its opacity, or else that of an opaque fish.
FLOORS = "plain gray", "gravel", "gravel with full shadows"
FRAME_COUNT, FRAME_STEP = 32, 3


def render_frame(scene: Scene, opacity_name: str, floor: str) -> np.ndarray:
    """Blend each fish of `scene` with the floor below it."""
    pixels, empty = scene.pixels.astype(np.float32), replace(scene, swimmers=[]).pixels
    x, y = np.meshgrid(*(np.arange(side) + 0.5 for side in scene.size))
    opacity = np.zeros(x.shape, np.float32)
    anatomy = ANATOMIES[scene.view]
    for row, swimmer in enumerate(scene.swimmers):
        mask = scene.mask(row)
        u, v = swimmer.to_body(x[mask] + 1j * y[mask])
        is_eye = np.any([abs(u + 1j * v - eye) < anatomy.eye_radius for eye in anatomy.eyes], 0)
        opacity[mask] = np.where(is_eye, 1, OPACITIES[opacity_name](u))
    is_floor = scene.instances < 0
    if floor == "gravel":  # a shadow gets the opacity of the nearest part
        sums, weights = (cv2.GaussianBlur(a, (0, 0), 6) for a in (opacity, np.float32(~is_floor)))
        opacity[is_floor] = (sums / weights.clip(1e-9))[is_floor]
    elif floor == "gravel with full shadows":
        opacity[is_floor] = 1
    else:
        pixels = pixels.mean(axis=2, keepdims=True).repeat(3, axis=2)
        empty = (
            np.random.default_rng(scene.frame).normal(200, 2, (*x.shape, 1)) - 0.03 * x[..., None]
        )
    opacity = cv2.GaussianBlur(opacity, (3, 3), 0.5)[..., None]
    return (empty + opacity * (pixels - empty)).clip(0, 255).astype(np.uint8)


def render_video(work: Path, opacity_name: str, floor: str, seed: int) -> tuple[Path, Clip]:
    clip = render_clip((480, 320), "top", 3, (60, 90), frames=FRAME_COUNT * FRAME_STEP, seed=seed)
    path = work / f"{opacity_name}-{floor}-{seed}.mp4"
    if not path.exists():
        with write_atomically(path) as scratch_path, av.open(str(scratch_path), "w") as container:
            options = {"crf": "18", "preset": "veryfast"}
            stream = container.add_stream("h264", 10, options, width=480, height=320)
            for index in range(0, len(clip), FRAME_STEP):
                pixels = render_frame(clip[index], opacity_name, floor)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
            container.mux(stream.encode())
    return path, clip


def label_clip(work: Path, opacity_name: str, floor: str, seed: int) -> tuple[list[float], int]:
    """Return each label's length ratio, negative if it is reversed, and the number of fish."""
    path, clip = render_video(work, opacity_name, floor, seed)
    shutil.rmtree(work / "labels", ignore_errors=True)
    try:
        result = mmfish.label(path, work / "labels", frames=12, route="background", check_minutes=0)
    except mmfish.MmfishError as error:
        print(error)
        return [], 12 * 3
    ratios = []
    for frame in result.labels.frames:
        swimmers = clip.frames[(frame.id - 1) * FRAME_STEP]
        for points in frame.fish.keypoints[~frame.fish.crowd]:
            center = complex(*points.mean(axis=0))
            nearest = min(swimmers, key=lambda swimmer: abs(swimmer.midline - center).min())
            ratio = np.linalg.norm(np.diff(points, axis=0), axis=1).sum() / nearest.length
            to_snout, to_tail = abs(nearest.midline[[0, -1]] - complex(*points[0]))
            ratios.append(ratio if to_snout < to_tail else -ratio)
    return ratios, 3 * len(result.labels.frames)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="caches the rendered videos")
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11])
    args = parser.parse_args()
    for opacity_name, floor in product(OPACITIES, FLOORS):
        if (opacity_name, floor) == ("opaque", FLOORS[2]):
            continue  # the same as the floor before
        runs = [label_clip(args.work, opacity_name, floor, seed) for seed in args.seeds]
        signed_ratios = np.concatenate([ratios for ratios, _ in runs])
        ratios = abs(signed_ratios)
        print(
            f"{opacity_name}, {floor}: {len(ratios)} labels of {sum(count for _, count in runs)} "
            f"fish, median length {np.median(ratios):.1%} of the truth, "
            f"{np.mean(abs(ratios - 1) <= 0.1):.1%} within 10%, "
            f"{np.sum(signed_ratios < 0)} reversed",
            flush=True,
        )
