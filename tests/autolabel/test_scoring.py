from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from mmfish.autolabel.features import SKELETON, create_outlined_fish, extract_features
from mmfish.autolabel.scoring import PseudoLabelScores, score_pseudo_labels
from mmfish.autolabel.verification import apply_direction_votes, compute_direction_votes
from mmfish.geometry.tracing import trace_mask
from mmfish.structures import Fish, Frame, LabelSet
from mmfish.synthetic import Scene, Swimmer

SCHOOL = [
    Swimmer(
        x=60 + 100 * (n % 4), y=55 + 100 * (n // 4), heading=47 * n, length=70 + n, bend=9 * n - 30
    )
    for n in range(8)
]


def extract_scene_features(scene, neighbors=None):
    outlines = trace_mask(scene.instances >= 0)
    return extract_features(
        create_outlined_fish(outlines, np.ones(len(outlines))), scene.pixels, neighbors or {}
    )


@cache
def render_school(view):
    scene = Scene(SCHOOL, (420, 210), view)
    return scene, *extract_scene_features(scene)


def apply_scores(fish, features, can_merge=True):
    scores = score_pseudo_labels(fish, features, np.zeros(len(fish)), np.full(len(fish), can_merge))
    frame = Frame(Path("a.png"), 0, 0, fish, 1)
    return scores.apply_to(LabelSet(Path(), SKELETON, [frame])).concatenate_fish()


def compute_snout_errors(fish, scene):
    return np.linalg.norm(fish.keypoints[:, :1] - scene.fish.keypoints[:, 0], axis=2).min(axis=1)


@pytest.mark.parametrize("view", ["top", "side"])
def test_keypoints_run_from_snout_along_body(view):
    scene, detections, features = render_school(view)
    fish = apply_scores(detections, features)
    assert compute_snout_errors(fish, scene).max() < 5
    x, y = fish.keypoints[:, 1:4].reshape(-1, 2).astype(int).T
    assert (scene.instances[y, x] >= 0).all()
    assert fish.scores.min() > 0.6
    forks = np.linalg.norm(fish.keypoints[:, -1:] - scene.fish.keypoints[:, -1], axis=2)
    assert np.median(forks.min(axis=1)) < 2.5


def test_appearance_overrides_one_wrong_taper():
    scene, detections, features = render_school("side")
    is_reversed = np.arange(len(detections)) == 0
    points, grids = (
        detections.keypoints.copy(),
        {"masks": features.masks.copy(), "crops": features.crops.copy()},
    )
    for column in (points, *grids.values()):
        column[is_reversed] = column[is_reversed, ::-1]
    fish = apply_scores(replace(detections, keypoints=points), replace(features, **grids))
    assert compute_snout_errors(fish, scene).max() < 5
    assert fish.scores[0] < np.median(fish.scores)


def test_motion_overrides_wrong_taper_of_whole_population():
    scene, detections, features = render_school("top")
    backwards = replace(detections, keypoints=detections.keypoints[:, ::-1])
    motion = np.where(np.arange(len(detections)) < 6, -1.0, 0.0)
    assert compute_snout_errors(apply_scores(backwards, features), scene).min() > 20
    assert (
        compute_snout_errors(apply_scores(backwards, replace(features, motion=motion)), scene).max()
        < 5
    )


@pytest.mark.parametrize(
    ("x", "y", "heading"),
    [(100, 260, 80), (160, 260, 0), (108, 268, 0)],
    ids=["X", "line", "abreast"],
)
def test_touching_fish_become_one_crowd_region(x, y, heading):
    pair = [
        Swimmer(x=100, y=260, heading=0, length=72),
        Swimmer(x=x, y=y, heading=heading, length=72),
    ]
    fish = apply_scores(*extract_scene_features(Scene(SCHOOL + pair, (420, 320), "top")))
    assert fish.crowd.tolist() == [True] + [False] * len(SCHOOL)
    assert not fish.labeled[0].any() and np.isnan(fish.scores[0]) and fish.outlines[0]


def test_detection_with_unusual_shape_is_kept_with_low_score():
    scene, detections, _ = render_school("side")
    outlines = [outline for [outline] in detections.outlines]
    outlines[0] = Scene([Swimmer(100, 0, 0, 70)]).fish.outlines[0][0] * [1, 2.2] + [0, 260]
    fish = apply_scores(
        *extract_features(
            create_outlined_fish(outlines, np.ones(8)), np.vstack([scene.pixels] * 2), {}
        ),
        False,
    )
    assert not fish.crowd.any() and fish.scores[0] < 0.5 < fish.scores[1:].min()


def test_half_fish_at_border_is_crowd_region():
    half = Swimmer(x=0, y=260, heading=0, length=72)
    assert (
        apply_scores(*extract_scene_features(Scene([*SCHOOL, half], (420, 320), "top"))).crowd.sum()
        == 1
    )


@pytest.mark.parametrize(
    ("displacement", "pan", "offset", "expected"),
    [(8, 0, 1, 1), (-8, 0, 1, -1), (-8, 0, -1, 1), (0, 0, 1, 0), (8, -16, 1, 1)],
    ids=["forwards", "backwards", "earlier frame", "at rest", "faster camera"],
)
def test_motion_is_relative_to_background(displacement, pan, offset, expected):
    current, other = (
        Scene([Swimmer(x=x, y=60, heading=0, length=60)], (200, 120), "top")
        for x in (100, 100 + displacement)
    )
    _, features = extract_scene_features(current, {offset: np.roll(other.pixels, pan, axis=1)})
    assert features.motion[0] == pytest.approx(expected, abs=0.15)


def test_vote_sign_follows_predicted_direction():
    line = np.linspace([0, 0], [40, 0], 5)
    lines = line + np.array([0, 100, 200])[:, None, None]
    predicted = Fish.create([lines[0] + 1, lines[1, ::-1]], scores=[0.9, 0.7])
    assert compute_direction_votes(Fish.create(lines), predicted).tolist() == [0.9, -0.7, 0]
    assert not compute_direction_votes(Fish.create(lines), Fish.create_empty(5)).any()


def test_vote_weight_depends_on_agreement_with_confident_labels():
    scores = PseudoLabelScores(np.zeros(32, bool), np.ones(32), np.r_[np.full(30, 8.0), 0.5, 0.5])
    accurate = apply_direction_votes(scores, np.r_[np.full(30, 0.8), -0.8, 0])
    assert accurate.head_log_odds[30] < -2 and accurate.quality[31] < 1
    at_chance = apply_direction_votes(scores, np.r_[np.resize([0.8, -0.8], 30), -0.8, 0])
    assert at_chance.head_log_odds[30] == 0.5
