"""Content hashes of images and of label sets."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from mmfish.errors import MmfishError
from mmfish.io.media.thumbnails import compute_digests
from mmfish.io.text import read_bytes
from mmfish.serialization import encode_json
from mmfish.structures import Frame, LabelSet

# Fields that identify where a frame is stored, not what it holds.
_LOCATION_FIELDS = ("path", "id", "video_index", "mask_path")


def hash_images(frames: Sequence[Frame]) -> list[str | None]:
    """Return a hex digest of each frame's decoded pixels, or None if it cannot be decoded.

    The digest does not depend on the file's name, metadata or container.
    """
    return [
        None if isinstance(digest, MmfishError) else digest.pixel_hash
        for digest in compute_digests(frames)
    ]


def hash_label_set(labels: LabelSet) -> str:
    """Return a hex digest of the skeleton, species, annotations, pixels and masks of `labels`.

    It depends on the order of the frames, but not on their paths or ids.
    """
    digest = hashlib.sha256(encode_json([labels.skeleton, labels.categories, labels.category_ids]))
    for frame, image_hash in zip(labels.frames, hash_images(labels.frames), strict=True):
        fields = {key: value for key, value in vars(frame).items() if key not in _LOCATION_FIELDS}
        mask_hash = frame.mask_path and hashlib.sha256(read_bytes(frame.mask_path)).hexdigest()
        digest.update(encode_json([fields, image_hash, mask_hash, frame.id in labels.unreviewed]))
    return digest.hexdigest()
