import numpy as np
import pytest

from mmfish.structures import HIDDEN
from mmfish.synthetic import render_clip


def compute_centroids(clip):
    return np.array([[fish.midline.mean() for fish in scene.swimmers] for scene in clip])


def test_fish_move_head_first_at_their_stated_speed():
    clip = render_clip(count=4, frames=90, fps=25)
    steps = np.diff(compute_centroids(clip), axis=0)
    np.testing.assert_allclose(np.abs(steps) * 25, np.tile(clip.speeds, (89, 1)))
    headings = np.array([scene.fish.headings for scene in clip])
    np.testing.assert_allclose(steps / np.abs(steps), np.exp(1j * np.radians(headings[1:])))
    np.testing.assert_array_equal(clip[-1].lengths, clip.lengths)


def test_tails_beat_at_their_stated_frequency():
    clip = render_clip((1280, 720), count=3, frames=300)
    points = np.array([scene.fish.keypoints for scene in clip]) @ [1, 1j]
    snout, dorsal_fin, tail_base, tail = (points[..., index] for index in (0, 3, 4, 5))
    tail_angles = np.angle((tail - tail_base) / (dorsal_fin - snout))
    spectrum = np.abs(np.fft.rfft(np.diff(tail_angles, axis=0), 2**14, axis=0))
    peaks = np.fft.rfftfreq(2**14, 1 / clip.fps)[spectrum.argmax(axis=0)]
    np.testing.assert_allclose(peaks, clip.tail_beats, rtol=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_top_view_fish_cross_and_stay_in_bounds(seed):
    clip = render_clip(count=6, frames=900, seed=seed)
    positions = compute_centroids(clip)
    assert positions.real.min() > 0 and positions.real.max() < 384
    assert positions.imag.min() > 0 and positions.imag.max() < 256
    assert clip[899].fish.track_ids.tolist() == list(range(6))
    assert any((scene.fish.visibility == HIDDEN).any() for scene in clip)


def test_side_view_reentry_gets_new_track_id():
    clip = render_clip(view="side", count=3, frames=400)
    assert len(clip.speeds) > 6
    for track, speed in enumerate(clip.speeds):
        path = [
            complex(fish.x, fish.y)
            for frame in clip.frames
            for fish in frame
            if fish.track_id == track
        ]
        np.testing.assert_allclose(np.abs(np.diff(path)) * clip.fps, speed)


def test_background_is_constant_across_frames():
    clip = render_clip(view="side", count=2, frames=10)
    change = np.abs(clip[0].pixels.astype(int) - clip[9].pixels).max(axis=-1)
    is_fish = (clip[0].instances >= 0) | (clip[9].instances >= 0)
    assert np.percentile(change[~is_fish], 98) <= 6 < np.median(change[is_fish])
