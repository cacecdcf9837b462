from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from mmfish.structures import Fish
from mmfish.synthetic import Scene, Swimmer, render_clip
from mmfish.synthetic.clip import build_keypoint_labels
from mmfish.tracking.appearance import extract_appearance_features
from mmfish.tracking.midlines import compute_midlines


def list_frame_fish(blocks):
    return [block.fish[rows] for block in blocks for _, rows in block.iter_frames()]


def match_track_ids(ground_truth, blocks):
    """Return the (ground-truth id, track id) pairs that match in at least three frames."""
    pairs = Counter()
    for expected, detections in zip(
        ground_truth, (f.fish for b in blocks for f in b.frames), strict=True
    ):
        for track_id, points in zip(detections.track_ids, detections.keypoints, strict=True):
            nearest = np.abs(expected.keypoints - points).sum(axis=(1, 2)).argmin()
            pairs[expected.track_ids[nearest], track_id] += 1
    return {pair for pair, frames in pairs.items() if frames >= 3}


def simulate_detections(fish, random, noise=0.0, recall=1.0):
    fish = fish[random.permutation(len(fish))]
    fish = fish[random.random(len(fish)) < recall]
    points = fish.keypoints + random.normal(0, noise, fish.keypoints.shape)
    return Fish.create(points, scores=np.full(len(fish), 0.9))


@pytest.mark.parametrize(("pixels", "step"), [(1, 1), (0.2, 1), (8, 3)])
def test_crossing_fish_keep_their_ids_at_any_size_and_frame_rate(run_tracking, pixels, step):
    random, clip = np.random.default_rng(0), render_clip(count=6, frames=150, seed=3)
    ground_truth = [build_keypoint_labels(swimmers) for swimmers in clip.frames[::step]]
    ground_truth = [replace(fish, keypoints=fish.keypoints * pixels) for fish in ground_truth]
    detections = [simulate_detections(fish, random, pixels, recall=0.9) for fish in ground_truth]
    blocks = run_tracking(detections, np.arange(len(ground_truth)) * step / 30)
    assert any(block.columns["touching"].any() for block in blocks)
    assert (
        len(pairs := match_track_ids(ground_truth, blocks))
        == len({track_id for _, track_id in pairs})
        == 6
    )


def test_large_school_is_linked_across_empty_frame(run_tracking):
    school = [Swimmer(90 * (n % 13), 60 * (n // 13), 0, 50, track_id=n) for n in range(260)]
    start = build_keypoint_labels(school)
    ground_truth = [replace(start, keypoints=start.keypoints + 2 * t) for t in range(7)]
    ground_truth[3] = start[:0]
    assert (
        len({track_id for _, track_id in match_track_ids(ground_truth, run_tracking(ground_truth))})
        == 260
    )


def test_single_points_keep_their_ids_by_motion(run_tracking):
    paths = [[(100 + 5 * t, 100 + t), (400 - 5 * t, 160 - t), (50, 300)] for t in range(60)]
    ground_truth = [Fish.create(np.array(path)[:, None], track_ids=range(3)) for path in paths]
    ground_truth = ground_truth[:30] + ground_truth[31:]  # in that frame two coincide
    detections = [
        simulate_detections(fish, np.random.default_rng(index))
        for index, fish in enumerate(ground_truth)
    ]
    assert (
        len(
            match_track_ids(
                ground_truth, run_tracking(detections, np.delete(np.arange(60), 30) / 30)
            )
        )
        == 3
    )


def test_short_occlusion_is_interpolated_and_flagged(run_tracking):
    ground_truth = [build_keypoint_labels([Swimmer(100 + 3 * t, 100, 0, 80)]) for t in range(80)]
    [*blocks] = run_tracking(
        [fish[: 0 if 20 <= t < 40 else 1] for t, fish in enumerate(ground_truth)]
    )
    tracked = Fish.concatenate(list_frame_fish(blocks))
    assert set(tracked.track_ids) == {1}
    assert tracked.keypoints == pytest.approx(Fish.concatenate(ground_truth).keypoints)
    is_interpolated = np.concatenate([block.columns["interpolated"] for block in blocks])
    assert np.flatnonzero(is_interpolated).tolist() == list(range(20, 40))


def test_entering_fish_does_not_take_id_of_exited_fish(run_tracking):
    leaving = [[Swimmer(300 + 4 * t, 100, 0, 80)] for t in range(25)]
    coming = [[Swimmer(400 - 4 * t, 120, 180, 80)] for t in range(25)]
    frames = [build_keypoint_labels(swimmers) for swimmers in [*leaving, *[[]] * 10, *coming]]
    tracked = Fish.concatenate(list_frame_fish(run_tracking(frames, size=(400, 300))))
    assert tracked.track_ids.tolist() == [1] * 25 + [2] * 25


def test_single_frame_false_positive_gets_no_track(run_tracking):
    fish, false_positive = Swimmer(100, 100, 0, 80), Swimmer(400, 300, 90, 70)
    frames = [build_keypoint_labels([fish, false_positive][: 1 + (t == 25)]) for t in range(50)]
    frames = [replace(item, scores=np.array([0.9, 0.6][: len(item)])) for item in frames]
    assert [len(item) for item in list_frame_fish(run_tracking(frames))] == [1] * 50


@pytest.mark.parametrize(("count", "ids"), [(None, {1, 2}), (1, {1})])
def test_known_count_prevents_id_expiry(run_tracking, count, ids):
    positions = [[100]] * 20 + [[]] * 130 + [[900]] * 20
    frames = [build_keypoint_labels([Swimmer(x, 100, 0, 80) for x in xs]) for xs in positions]
    tracked = Fish.concatenate(list_frame_fish(run_tracking(frames, count=count)))
    assert (set(tracked.track_ids), len(tracked)) == (ids, 40)


def test_appearance_resolves_exchange_during_occlusion(run_tracking, shape):
    def build_scene(near, far):
        pair = [
            Swimmer(100, near, 0, 80, appearance_index=1),
            Swimmer(100, far, 0, 80, appearance_index=5),
        ]
        return Scene([replace(item, track_id=n) for n, item in enumerate(pair)], (200, 120), "top")

    scenes = build_scene(45, 75), build_scene(75, 45)
    before, after = (build_keypoint_labels(item.swimmers) for item in scenes)
    first, last = (
        extract_appearance_features(item.pixels, compute_midlines(item.fish, shape))
        for item in scenes
    )
    ground_truth = [before] * 40 + [before[:0]] * 25 + [after] * 30
    features = [first] * 40 + [first[:0]] * 25 + [last] * 30
    assert len(match_track_ids(ground_truth, run_tracking(ground_truth, features=features))) == 2
    assert len(match_track_ids(ground_truth, run_tracking(ground_truth))) == 4
