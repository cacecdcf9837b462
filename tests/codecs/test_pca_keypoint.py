import numpy as np
import pytest
import torch

from mmfish.codecs import Anchors, build_pca_codec
from mmfish.geometry.points import to_xy
from mmfish.shape.keypoint_stats import compute_keypoint_stats


def build_codec_case(labels, **options):
    shape, keypoints = compute_keypoint_stats(labels).shape, labels.concatenate_fish().keypoints
    keypoints = keypoints[shape.compute_distances(keypoints) < 0.9 * shape.valid_limit]
    codec, pose = build_pca_codec(**options), shape.fit_transforms(keypoints)
    codec.adapt(shape, 100)
    anchors = Anchors(
        torch.tensor(to_xy(pose.centers + (7 - 4j))).float(),
        torch.tensor(np.angle(pose.axes) + 0.3).float(),
        torch.full((len(keypoints),), 100.0),
        torch.tensor(pose.mirrored),
    )
    return codec, anchors, torch.tensor(keypoints).float(), shape


@pytest.mark.parametrize("view", ["side", "top"])
@pytest.mark.parametrize(
    "options",
    [
        {"frame": "image"},
        {"frame": "fish"},
        {"frame": "fish", "num_components": 2, "residual": 0.1},
    ],
)
def test_full_codec_round_trips(make_labels, view, options):
    codec, anchors, keypoints, _ = build_codec_case(make_labels(view), **options)
    codes = codec.encode(keypoints, anchors)
    assert codes.shape[1] == codec.code_size
    assert (codec.decode(codes, anchors) - keypoints).abs().max() < 0.01


def test_equation_3_projects_the_offset_from_the_anchor(make_labels):
    codec, anchors, _, _ = build_codec_case(make_labels("top"), num_components=3)
    moved = codec.compute_anchor_keypoints(anchors) + 5 * codec.basis[1].reshape(4, 2)
    assert codec.encode(moved, anchors)[0].tolist() == pytest.approx([0, 5, 0], abs=1e-3)


def test_image_frame_anchor_origin_is_head(make_labels):
    codec, anchors, _, _ = build_codec_case(make_labels("top"))
    head, _, tail, _ = codec.compute_anchor_keypoints(anchors)[0]
    assert head.tolist() == pytest.approx(anchors.centers[0].tolist(), abs=1e-3)
    direction = torch.stack([anchors.angles[0].cos(), anchors.angles[0].sin()])
    assert (head - tail).tolist() == pytest.approx((100 * direction).tolist(), abs=2)


def test_reconstruction_error_decreases_with_components(make_labels):
    errors = []
    for count in (2, 4, 6, 8):
        codec, anchors, keypoints, _ = build_codec_case(make_labels("top"), num_components=count)
        errors.append((codec.decode(codec.encode(keypoints, anchors), anchors) - keypoints).norm())
    assert errors == sorted(errors, reverse=True)


def test_body_frame_codes_decode_to_valid_shapes(make_labels):
    codec, anchors, keypoints, shape = build_codec_case(make_labels(), frame="fish", residual=0.05)
    codes = torch.randn(len(keypoints), codec.code_size, generator=torch.manual_seed(0))
    codes[:, 4:] *= 20
    assert shape.is_valid(codec.decode(codes, anchors).numpy()).all()


@pytest.mark.parametrize("view", ["side", "top"])
def test_limit_deformation_changes_only_invalid_shapes(make_labels, view):
    codec, anchors, keypoints, shape = build_codec_case(make_labels(view), frame="fish")
    assert (codec.limit_deformation(keypoints, anchors) - keypoints).abs().max() < 0.01

    noisy = keypoints + 10 * torch.randn(keypoints.shape, generator=torch.manual_seed(0))
    limited = codec.limit_deformation(noisy, anchors)

    assert shape.is_valid(noisy.numpy()).mean() < 0.9
    assert shape.is_valid(limited.numpy()).all()
    assert (limited.mean(dim=1) - noisy.mean(dim=1)).abs().max() < 0.01
