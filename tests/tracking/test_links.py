from itertools import permutations
from pathlib import Path

import numpy as np
import pytest

from mmfish.structures import Fish
from mmfish.synthetic import Swimmer, render_clip
from mmfish.synthetic.clip import build_keypoint_labels
from mmfish.tracking.appearance import FEATURE_SIZE
from mmfish.tracking.frame_detections import FrameDetections, SequenceInfo
from mmfish.tracking.links import (
    MIN_LINK_CONFIDENCE,
    compute_match_probabilities,
    get_link_columns,
    mark_jumps,
)
from mmfish.tracking.track_ids import assign_track_ids

SPOT = Swimmer(500, 300, 40, 80, track_id=99)


@pytest.fixture
def track_swimmers(shape):
    """Track each frame's swimmers. `areas`, which tracking does not read, has their true ids."""

    def track(frame_swimmers, indices=None, count=None):
        random, frames = np.random.default_rng(0), []
        for position, swimmers in enumerate(frame_swimmers):
            labels = build_keypoint_labels(swimmers)
            points = labels.keypoints + random.normal(0, 0.7, labels.keypoints.shape)
            fish = Fish.create(points, areas=labels.track_ids, scores=np.full(len(points), 0.9))
            seconds = (indices[position] if indices else position) / 30
            features = np.zeros((len(fish), FEATURE_SIZE))
            frames.append(FrameDetections(Path(), 0, position, seconds, (900, 600), fish, features))
        sequence = SequenceInfo.from_frames(frames[:20], shape)
        return list(mark_jumps(assign_track_ids(frames, sequence, count), sequence))

    return track


def list_track_ids(frames, true_id):
    fish = Fish.concatenate([frame.fish for frame in frames])
    return fish.track_ids[fish.areas == true_id].tolist()


@pytest.mark.parametrize("size", [(1, 1), (2, 4), (4, 4), (4, 2)])
def test_match_probabilities_equal_enumeration(size):
    log_odds = np.random.default_rng(0).normal(2, 3, size)
    odds = np.hstack([np.exp(log_odds), np.ones((size[0], 1))])
    totals = np.zeros(size[1] + 1)
    for columns in set(permutations([*range(size[1]), *[size[1]] * size[0]], size[0])):
        totals[columns[0]] += odds[np.arange(size[0]), columns].prod()
    assert compute_match_probabilities(log_odds, 0) == pytest.approx(totals[:-1] / totals.sum())


@pytest.mark.parametrize(
    ("mode", "seed", "count"),
    [("kept", 1, 8), ("closed", 0, None), ("closed", 1, 8), ("covered", 0, None)],
)
def test_every_wrong_link_across_cut_is_doubtful(track_swimmers, mode, seed, count):
    clip = render_clip((900, 600), count=8, length=80, frames=190, seed=seed)
    indices = range(190) if mode == "covered" else [*range(60), *range(160, 190)]
    swimmers = [[] if 60 <= index < 160 else clip.frames[index] for index in indices]
    frames = track_swimmers(swimmers, indices if mode == "kept" else None, count)
    fish, columns = Fish.concatenate([frame.fish for frame in frames]), get_link_columns(frames)
    is_wrong = np.zeros(len(fish), bool)
    for track_id in set(fish.track_ids):
        rows = np.flatnonzero(fish.track_ids == track_id)
        is_wrong[rows[1:]] = np.diff(fish.areas[rows]) != 0
    assert is_wrong.any()
    assert columns["doubtful_link"][is_wrong].all()
    assert columns["jump"].any() == (mode == "closed")


def test_link_without_rival_is_confident(track_swimmers):
    lanes = [[Swimmer(100 + 4 * t, 100 + 300 * n, 0, 80) for n in range(2)] for t in range(80)]
    frames = track_swimmers([[] if 40 <= t < 50 else lanes[t] for t in range(80)])
    assert [t for t, frame in enumerate(frames) if frame.link_confidences] == [50]
    assert sorted(frames[50].link_confidences) == [1, 2]
    assert min(frames[50].link_confidences.values()) >= MIN_LINK_CONFIDENCE


def test_symmetric_alternatives_have_half_confidence(track_swimmers):
    before = [Swimmer(400, 300 + y, 45, 80) for y in (-40, 40)]
    after = [Swimmer(400 + x, 300, 45, 80) for x in (-40, 40)]
    frames = track_swimmers([before] * 40 + [[]] * 20 + [after] * 30)
    assert list(frames[60].link_confidences.values()) == pytest.approx([0.5, 0.5], abs=0.25)


def test_startle_of_group_is_no_cut(track_swimmers):
    xs = 100 + np.cumsum([66 if 50 <= t < 53 else 2 for t in range(90)])
    frames = track_swimmers([[Swimmer(x, 60 + 160 * n, 0, 80) for n in range(4)] for x in xs])
    columns = get_link_columns(frames)
    assert {tuple(frame.fish.track_ids) for frame in frames} == {(1, 2, 3, 4)}
    assert not (columns["doubtful_link"] | columns["jump"]).any()


@pytest.mark.parametrize("count", [None, 1])
@pytest.mark.parametrize(
    "is_spot_detected",
    [lambda t: True, lambda t: 55 <= t < 110, lambda t: t % 3 == 0, lambda t: t < 25 or t > 70],
    ids=["always", "during_dropout", "flickering", "before_and_during"],
)
@pytest.mark.parametrize("y", [100, 300], ids=["far", "over_spot"])
def test_static_spot_never_takes_id_of_swimming_fish(track_swimmers, count, is_spot_detected, y):
    # The fish is lost on top of a spot that has been seen, or 1.5 body lengths before a new one.
    start = 300 if is_spot_detected(0) else 180
    path = [[Swimmer(start + 4 * t, y, 0, 80, track_id=0)] for t in range(135)]
    swimmers = [[] if 50 <= t < 110 else path[t] for t in range(135)]
    frames = track_swimmers(
        [[SPOT][: is_spot_detected(t)] + swimmers[t] for t in range(135)], count=count
    )
    [track_id] = set(fish_ids := list_track_ids(frames, 0))
    assert len(fish_ids) == 75
    assert track_id not in list_track_ids(frames, 99)


def test_fish_that_freezes_keeps_its_id(track_swimmers):
    path = [[Swimmer(100 + 4 * min(t, 45), 100, 0, 80, track_id=0)] for t in range(150)]
    frames = track_swimmers([[] if 40 <= t < 50 or t % 25 == 24 else path[t] for t in range(150)])
    assert list_track_ids(frames, 0) == [1] * 135


def test_swimming_fish_takes_counted_id_from_static_spot(track_swimmers):
    swimmers = [
        [SPOT, Swimmer(4 * t - 200, 100, 0, 80, track_id=0)][: 1 + (t >= 70)] for t in range(130)
    ]
    frames = track_swimmers(swimmers, count=1)
    assert list_track_ids(frames, 0) == [1] * 60
    assert frames[70].link_confidences == {1: 0}
