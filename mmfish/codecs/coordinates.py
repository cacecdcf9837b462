"""Keypoints as plain offsets from an anchor box, which is what the face detectors regress."""

from torch import Tensor, nn

from mmfish.codecs.anchors import Anchors
from mmfish.registry import KEYPOINT_CODECS
from mmfish.shape import ShapeModel


@KEYPOINT_CODECS.register_module()
class CoordinateKeypointCodec(nn.Module):
    """Encodes (P, K, 2) keypoints as (P, 2K) offsets from the anchor centers.

    Args:
        unit: The offset of a code of 1, as a fraction of the anchor's side.
    """

    def __init__(self, unit: float = 0.1) -> None:
        super().__init__()
        self.unit = unit

    def adapt(self, shape: ShapeModel, size: float) -> None:
        self.code_size = 2 * len(shape.mean)

    def encode(self, keypoints: Tensor, anchors: Anchors) -> Tensor:
        offsets = (keypoints - anchors.centers[:, None]).flatten(1)
        return offsets / (self.unit * anchors.sizes[:, None])

    def decode(self, codes: Tensor, anchors: Anchors) -> Tensor:
        offsets = codes * (self.unit * anchors.sizes[:, None])
        return anchors.centers[:, None] + offsets.reshape(-1, self.code_size // 2, 2)
