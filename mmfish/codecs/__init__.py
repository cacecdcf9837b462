from mmfish.codecs.anchors import Anchors
from mmfish.codecs.coordinates import CoordinateKeypointCodec
from mmfish.codecs.pca_keypoint import (
    BasePCACodec,
    BodyFramePCACodec,
    ImageFramePCACodec,
    build_pca_codec,
)

__all__ = [
    "Anchors",
    "BasePCACodec",
    "BodyFramePCACodec",
    "CoordinateKeypointCodec",
    "ImageFramePCACodec",
    "build_pca_codec",
]
