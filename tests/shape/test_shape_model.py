from dataclasses import replace

import msgspec
import numpy as np
import pytest

from mmfish.errors import MmfishError
from mmfish.geometry.points import to_complex, to_xy
from mmfish.serialization import encode_json
from mmfish.shape import ShapeModel, fit_shape_model, infer_skeleton
from mmfish.shape.fitting import align_by_head
from mmfish.shape.keypoint_stats import KeypointDatasetStats, compute_keypoint_stats
from mmfish.structures import Skeleton


def fit_model(labels) -> tuple[ShapeModel, np.ndarray]:
    keypoints = labels.concatenate_fish().keypoints
    return fit_shape_model(keypoints, infer_skeleton(labels)), keypoints


def permute_keypoints(keypoints):
    rng = np.random.default_rng(1)
    permutations = (rng.permutation(keypoints.shape[1]) for _ in range(10**6))
    # Use derangements only, since another permutation may leave the shape valid.
    permutations = (
        permutation
        for permutation in permutations
        if (permutation != np.arange(len(permutation))).all()
    )
    return np.stack(
        [fish[permutation] for fish, permutation in zip(keypoints, permutations, strict=False)]
    )


def test_alignment_puts_the_head_at_the_origin_and_the_tail_on_y():
    skeleton = Skeleton(("head", "fin", "tail"), head=0, tail=2)
    aligned = align_by_head(np.array([[10 + 10j, 13 + 11j, 15 + 10j]]), skeleton)
    assert aligned[0] == pytest.approx([0, -1 + 3j, 5j])


def test_perturbation_increases_the_three_zero_eigenvalues(make_labels):
    original = fit_model(make_labels("top"))[0].head_aligned.apply_scale(100)
    assert (original.variances < 1e-9).sum() == 3
    assert (original.apply_perturbation(5, 5, 10).variances > original.variances).all()


def test_distance_is_invariant_to_similarity_transforms(make_labels):
    shape, keypoints = fit_model(make_labels())
    transformed = to_xy(to_complex(keypoints).conj() * 0.3 * np.exp(2j) + (50 - 700j))
    assert shape.compute_distances(transformed) == pytest.approx(shape.compute_distances(keypoints))


@pytest.mark.parametrize("view", ["side", "top"])
@pytest.mark.parametrize("rows", [slice(None), slice(0)])
def test_linear_fitter_matches_general_fit(make_labels, view, rows):
    shape, keypoints = fit_model(make_labels(view))
    fast, fitted = (
        shape.linear_fitter(to_complex(keypoints[rows])),
        shape.fit_transforms(keypoints[rows]),
    )
    assert fast.centers == pytest.approx(fitted.centers)
    assert fast.axes == pytest.approx(fitted.axes)
    assert fast.mirrored.tolist() == fitted.mirrored.tolist()


def test_valid_limit_accepts_inliers_and_rejects_permutations(make_labels):
    shape, keypoints = fit_model(make_labels(count=1000))
    assert shape.is_valid(keypoints).mean() == 0.995
    assert not shape.is_valid(permute_keypoints(keypoints)).any()


def test_fit_is_robust_to_permuted_labels(make_labels):
    labels = make_labels()
    clean, keypoints = fit_model(labels)
    labels.frames[0].fish.keypoints[:90] = permute_keypoints(keypoints[:90])
    shape, keypoints = fit_model(labels)
    assert shape.mean == pytest.approx(clean.mean, abs=0.003)
    assert shape.is_outlier(keypoints[:90]).mean() > 0.9
    assert not shape.is_outlier(keypoints[90:]).any()


def test_missing_keypoints_are_ignored_and_imputed(make_labels):
    clean, keypoints = fit_model(make_labels())
    incomplete = keypoints.copy()
    incomplete[np.arange(300), np.arange(300) % 6] = np.nan
    shape = fit_shape_model(incomplete, clean.skeleton)
    assert shape.mean == pytest.approx(clean.mean, abs=0.003)
    assert np.abs(shape.impute_keypoints(incomplete) - keypoints).max() < 8


@pytest.mark.parametrize(
    ("options", "pairs", "mirror", "flanks"),
    [
        ({"view": "top"}, ((1, 3),), True, 1),
        ({"view": "top", "named": False}, ((1, 3),), True, 1),
        ({"view": "midline"}, (), True, 1),
        ({"view": "side"}, (), True, 2),
        ({"view": "side", "named": False}, (), True, 2),
        ({"view": "side", "flanks": 1}, (), True, 2),
        ({"view": "side", "flanks": 1, "named": False}, (), False, 2),
        ({"view": "top", "named": False, "degrees": 10}, (), False, 2),
    ],
)
def test_flip_settings_are_inferred_from_view(make_labels, options, pairs, mirror, flanks):
    stats = compute_keypoint_stats(make_labels(**options))
    assert (stats.skeleton.pairs, stats.mirror, len(stats.shape.reflections)) == (
        pairs,
        mirror,
        flanks,
    )
    assert stats.skeleton.head == 0


@pytest.mark.parametrize(
    "names",
    [
        ("Tail", "finR", "Snout", "finL"),
        ("caudal fork", "RightFin", "mouth", "LeftFin"),
        ("TAIL_TIP", "r_pec", "HEAD", "l_pec"),
    ],
)
def test_names_give_head_tail_and_pairs_in_any_order(make_labels, names):
    labels = make_labels("top")
    labels.skeleton = Skeleton(names)
    skeleton = infer_skeleton(labels)
    assert (skeleton.head, skeleton.tail, skeleton.pairs) == (2, 0, ((1, 3),))


def test_reflections_are_detected_with_partial_labels(make_labels):
    labels = make_labels()
    labels.frames[0].fish.keypoints[:100, [1, 4, 5]] = np.nan
    assert fit_model(labels)[0].two_flanks


def test_unpaired_left_keypoint_disables_flipping(make_labels):
    labels = make_labels("top")
    labels.skeleton = Skeleton(("head", "left_fin", "tail", "tag"))
    stats = compute_keypoint_stats(labels)
    assert (stats.mirror, stats.skeleton.pairs) == (False, ())


def test_scale_is_inferred_and_overrides_apply(make_labels):
    labels = make_labels("top")
    assert compute_keypoint_stats(labels, fish_pixels=50).scale == pytest.approx(0.5, rel=0.05)
    stats = compute_keypoint_stats(
        labels, head="TAIL", tail="head", pairs=[], mirror=False, scale=2
    )
    assert (stats.skeleton.head, stats.skeleton.pairs, stats.mirror) == (2, (), False)
    assert stats.scale == 2
    with pytest.raises(MmfishError, match=r"No point is named 'nose'.*left_fin"):
        compute_keypoint_stats(labels, head="nose")


def test_box_margins_are_estimated_from_outlines(make_labels):
    labels = make_labels("top")
    fish = labels.frames[0].fish
    for row, (head, _, tail, _) in enumerate(to_complex(fish.keypoints)):
        fish.outlines[row] = [to_xy(tail + (head - tail) * np.array([-0.2, 0.2j, 1.05, -0.2j]))]
    assert compute_keypoint_stats(labels).box_margins == pytest.approx((0.2, 0.05, 0.06), abs=0.01)


def test_stats_round_trip_through_json(make_labels):
    stored = encode_json(compute_keypoint_stats(make_labels()).to_dict())
    assert (
        encode_json(KeypointDatasetStats.from_dict(msgspec.json.decode(stored)).to_dict()) == stored
    )


def test_one_fish_of_two_points_is_enough():
    shape = fit_shape_model(np.array([[[0.0, 0], [30, 40]]]), Skeleton.create_unnamed(2))
    assert shape.mean == pytest.approx([0.5, -0.5])


@pytest.mark.parametrize(
    ("zoom", "fish_per_frame", "pixels"),
    [(0.2, 2, 30), (0.4, 2, 40), (1, 2, 48), (0.2, 300, 48), (0.4, 300, 48)],
)
def test_small_fish_are_fully_enlarged_only_if_they_overlap(
    make_labels, zoom, fish_per_frame, pixels
):
    labels = make_labels()
    [frame] = labels.frames
    frame.fish.keypoints *= zoom
    starts = range(0, len(frame.fish), fish_per_frame)
    labels.frames = [replace(frame, fish=frame.fish[row : row + fish_per_frame]) for row in starts]
    stats = compute_keypoint_stats(labels, fish_pixels=48, lone_pixels=30)
    assert stats.scale * stats.size * stats.body_length_ratio == pytest.approx(pixels, rel=0.05)
