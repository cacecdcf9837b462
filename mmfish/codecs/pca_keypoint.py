"""Keypoints as principal component coefficients relative to an anchor fish."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from mmfish.codecs.anchors import Anchors
from mmfish.geometry.points import to_xy
from mmfish.registry import KEYPOINT_CODECS
from mmfish.shape import ShapeModel
from mmfish.shape.pca import PrincipalComponents

PAPER_FISH_SIZE = 100  # the fish length, in pixels, that the paper's pixel distances refer to
# The translation (in fish sizes), rotation (radians) or log scale of a transform code of 1.
# Chosen empirically.
TRANSFORM_UNIT = 0.2
TRANSFORM_SIZE = 4  # x, y, angle and log scale
# A floor, in fish sizes: alignment leaves some components without variance. Chosen empirically.
MIN_DEVIATION = 0.005


class BasePCACodec(nn.Module):
    """Encodes (P, K, 2) keypoints relative to P anchors as (P, D) codes, and decodes them.

    Args:
        num_components: The number of principal components. None keeps all.
    """

    basis: Tensor  # (C, 2K)
    deviations: Tensor  # (C,) the standard deviation of each component
    mean: Tensor  # (K, 2) in the body frame
    flip_indices: Tensor  # (K,)

    def __init__(self, num_components: int | None = None) -> None:
        super().__init__()
        self.num_components = num_components

    def _register_basis(
        self, shape: ShapeModel, components: PrincipalComponents, mean: np.ndarray, floor: float
    ) -> None:
        arrays = {
            "basis": components.directions[: self.num_components],
            "deviations": np.sqrt(components.variances[: self.num_components]).clip(floor),
            "mean": mean,
        }
        # Not persistent, since the model stores the whole shape model.
        for name, values in arrays.items():
            self.register_buffer(name, torch.tensor(values.copy()).float(), persistent=False)
        self.register_buffer("flip_indices", torch.tensor(shape.flip_indices), persistent=False)

    def compute_anchor_keypoints(self, anchors: Anchors) -> Tensor:
        """Return the (P, K, 2) keypoints of the mean shape placed on each anchor."""
        return anchors.to_image(self.mean[None], self.flip_indices)


class ImageFramePCACodec(BasePCACodec):
    """Eq. 3 of the paper: one basis, fixed to the image axes, with coefficients in pixels.

    Args:
        num_components: The number of principal components. None keeps all.
        perturbation: The limits of x and y (pixels of a 100 px fish) and the angle (degrees).
    """

    def __init__(
        self, num_components: int | None, perturbation: tuple[float, float, float]
    ) -> None:
        super().__init__(num_components)
        self.perturbation = perturbation

    def adapt(self, shape: ShapeModel, size: float) -> None:
        """Take the basis from `shape`, for anchors of `size` pixels."""
        (x, y, degrees), unit = self.perturbation, size / PAPER_FISH_SIZE
        components = shape.head_aligned.apply_scale(size)
        components = components.apply_perturbation(x * unit, y * unit, degrees)
        # The paper has the head on the grid point and the tail on +y, whereas anchors face +x.
        mean = shape.head_aligned.mean.reshape(-1, 2) @ np.array([[0, 1], [-1, 0]])
        self._register_basis(shape, components, mean, MIN_DEVIATION * size)
        self.code_size = len(self.basis)

    def get_coefficients(self, codes: Tensor) -> Tensor:
        """Return the (P, C) shape coefficients, in the units of `deviations`."""
        return codes

    def encode(self, keypoints: Tensor, anchors: Anchors) -> Tensor:
        """Return the (P, D) codes of (P, K, 2) `keypoints`, which must all be finite."""
        return (keypoints - self.compute_anchor_keypoints(anchors)).flatten(1) @ self.basis.T

    def decode(self, codes: Tensor, anchors: Anchors) -> Tensor:
        """Return the (P, K, 2) keypoints of (P, D) `codes`."""
        offsets = (codes @ self.basis).reshape(-1, *self.mean.shape)
        return self.compute_anchor_keypoints(anchors) + offsets


class BodyFramePCACodec(BasePCACodec):
    """A similarity transform, then whitened coefficients in the fish's body frame.

    Decoding limits the deformation, so that every decoded shape is valid.

    Args:
        num_components: The number of principal components. None keeps all.
        residual: The bound, in fish sizes, of an additional free offset of each keypoint.
    """

    projections: Tensor  # (2K, 4K): `_build_projection` of each reflection

    def __init__(self, num_components: int | None, residual: float) -> None:
        super().__init__(num_components)
        self.residual = residual

    def adapt(self, shape: ShapeModel, size: float) -> None:
        """Take the basis from `shape`. It does not depend on the anchor `size`."""
        self._register_basis(shape, shape.deformation, to_xy(shape.mean), MIN_DEVIATION)
        centroid_size = np.linalg.norm(shape.mean - shape.mean.mean())
        self.max_distance = float(0.995 * shape.valid_limit)
        self.max_deformation = self.max_distance * float(centroid_size)
        projections = np.hstack([_build_projection(mean) for mean in shape.reflections[[0, -1]]])
        self.register_buffer("projections", torch.tensor(projections).float(), persistent=False)
        self.residual_start = TRANSFORM_SIZE + len(self.basis)
        self.code_size = self.residual_start + (self.mean.numel() if self.residual else 0)

    def get_coefficients(self, codes: Tensor) -> Tensor:
        """Return the (P, C) shape coefficients, in the units of `deviations`."""
        return codes[:, TRANSFORM_SIZE : self.residual_start] * self.deviations

    def encode(self, keypoints: Tensor, anchors: Anchors) -> Tensor:
        """Return the (P, D) codes of (P, K, 2) `keypoints`, which must all be finite."""
        points = torch.view_as_complex(keypoints.contiguous())
        mean = torch.view_as_complex(self.compute_anchor_keypoints(anchors))
        centered = mean - mean.mean(dim=1, keepdim=True)
        factors = (points * centered.conj()).sum(dim=1) / centered.abs().square().sum(dim=1)
        origins = torch.view_as_complex(anchors.centers.contiguous())
        centers = points.mean(dim=1) - factors * (mean.mean(dim=1) - origins)
        shifts = torch.view_as_real(centers - origins) / anchors.sizes[:, None]
        deltas = torch.cat([shifts, factors.angle()[:, None], factors.abs().log()[:, None]], dim=1)
        shapes = _apply_deltas(anchors, deltas).to_body(keypoints, self.flip_indices)
        deformation = (shapes - self.mean).flatten(1)
        coefficients = deformation @ self.basis.T
        parts = [deltas / TRANSFORM_UNIT, coefficients / self.deviations]
        if self.residual:
            residuals = (deformation - coefficients @ self.basis) / self.residual
            parts.append(residuals.clamp(-0.999, 0.999).atanh())
        return torch.cat(parts, dim=1)

    def decode(self, codes: Tensor, anchors: Anchors) -> Tensor:
        """Return the (P, K, 2) keypoints of (P, D) `codes`."""
        offsets = self.get_coefficients(codes) @ self.basis
        if self.residual:
            offsets = offsets + self.residual * codes[:, self.residual_start :].tanh()
        offsets = _limit_norms(offsets, self.max_deformation)
        shapes = self.mean + offsets.reshape(-1, *self.mean.shape)
        return self.decode_transforms(codes, anchors).to_image(shapes, self.flip_indices)

    def decode_transforms(self, codes: Tensor, anchors: Anchors) -> Anchors:
        """Return the moved `anchors`. Only the first `TRANSFORM_SIZE` `codes` are needed."""
        return _apply_deltas(anchors, codes[:, :TRANSFORM_SIZE] * TRANSFORM_UNIT)

    def limit_deformation(self, keypoints: Tensor, anchors: Anchors) -> Tensor:
        """Move (P, K, 2) `keypoints` toward their anchors' fitted mean shape until it is valid."""
        points = keypoints.flatten(1)
        # The similarity transforms of one reflection of the mean shape form a linear subspace.
        direct, mirrored = (
            (points @ self.projections).reshape(-1, 2, self.mean.numel()).unbind(dim=1)
        )
        fitted = torch.where(anchors.mirrored[:, None], mirrored, direct)
        centered = fitted.reshape(-1, *self.mean.shape)
        centered = (centered - centered.mean(dim=1, keepdim=True)).flatten(1)
        limits = self.max_distance * _compute_norms(centered)
        return (fitted + _limit_norms(points - fitted, limits)).reshape(-1, *self.mean.shape)


def _compute_norms(vectors: Tensor) -> Tensor:
    return (vectors.square().sum(dim=1, keepdim=True) + 1e-12).sqrt()


def _limit_norms(vectors: Tensor, limits: Tensor | float) -> Tensor:
    return vectors * (limits / _compute_norms(vectors)).clamp(max=1)


def _build_projection(shape: np.ndarray) -> np.ndarray:
    """Return the (2K, 2K) projection onto the similarity transforms of a (K,) complex `shape`."""
    ones = np.ones_like(shape)
    basis = to_xy(np.array([shape, 1j * shape, ones, 1j * ones])).reshape(4, -1)
    return np.linalg.pinv(basis) @ basis


def _apply_deltas(anchors: Anchors, deltas: Tensor) -> Anchors:
    return Anchors(
        anchors.centers + deltas[:, :2] * anchors.sizes[:, None],
        anchors.angles + deltas[:, 2],
        anchors.sizes * deltas[:, 3].clamp(-3, 3).exp(),
        anchors.mirrored,
    )


@KEYPOINT_CODECS.register_module(name="PCAKeypointCodec")
def build_pca_codec(
    frame: Literal["image", "fish"] = "image",
    num_components: int | None = None,
    perturbation: tuple[float, float, float] = (5, 5, 10),
    residual: float = 0.0,
) -> ImageFramePCACodec | BodyFramePCACodec:
    """Build the codec that a config names `mmfish.PCAKeypointCodec`.

    Args:
        frame: "image" for `ImageFramePCACodec`, or "fish" for `BodyFramePCACodec`.
        num_components: The number of principal components. None keeps all.
        perturbation: Used if `frame` is "image".
        residual: Used if `frame` is "fish".
    """
    if frame == "image":
        return ImageFramePCACodec(num_components, perturbation)
    if frame == "fish":
        return BodyFramePCACodec(num_components, residual)
    raise ValueError(f"frame must be 'image' or 'fish', not {frame!r}.")
