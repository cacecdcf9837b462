"""Thumbnails, pixel hashes, and duplicate detection invariant to size, brightness and flips."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain

import cv2
import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.files import get_file_version
from mmfish.io.media.frames import read_frame, read_frames
from mmfish.structures import Frame

# The sizes and thresholds below were chosen empirically.
THUMBNAIL_SIZE = 48
_DESCRIPTOR_SIZE = 12  # cells along each side of the grid that a descriptor averages over
_SEARCH_DIMENSIONS = 10  # principal components in the k-d tree
_NEIGHBOR_COUNT = 4  # candidates examined for each image and flip
_BLUR_SIGMA = 0.8  # thumbnail pixels; hides the shift of sharp edges in a resized duplicate
# Recompression changes a thumbnail pixel by a few gray levels; a displaced fish changes it more.
_MAX_DUPLICATE_DIFFERENCE = 8
_MIN_DUPLICATE_SIMILARITY = 0.99
_VERIFICATION_STRIDE = 12  # image pixels per pixel of the thumbnail that verifies a duplicate
_MAX_THREADS = 4
_MAX_CACHED_FRAMES = 100_000  # about 250 MB
_FLIP_AXES = ((), (-2,), (-1,), (-2, -1))


@dataclass(frozen=True, slots=True)
class FrameDigest:
    thumbnail: np.ndarray  # (THUMBNAIL_SIZE, THUMBNAIL_SIZE) uint8
    pixel_hash: str


# Training needs each digest three times: for the split, the checks and the model directory.
_digest_cache: dict[Hashable, FrameDigest] = {}


def compute_digests(frames: Sequence[Frame]) -> list[FrameDigest | MmfishError]:
    """Return each frame's thumbnail and pixel hash, or the error that prevents decoding it."""
    keys: list[Hashable] = [
        (f.path.absolute(), get_file_version(f.path), f.video_index, f.width, f.height)
        for f in frames
    ]
    digests: dict[Hashable, FrameDigest | MmfishError] = {
        key: _digest_cache[key] for key in keys if key in _digest_cache
    }
    batches: dict[Hashable, dict[Hashable, Frame]] = {}  # one for each file
    for key, frame in sorted(zip(keys, frames, strict=True), key=lambda p: p[1].video_index or 0):
        if key not in digests:
            batches.setdefault(frame.path, {})[key] = frame
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
        results = pool.map(_digest_file, (list(batch.values()) for batch in batches.values()))
        for key, digest in zip(chain(*batches.values()), chain.from_iterable(results), strict=True):
            digests[key] = digest
            if isinstance(digest, FrameDigest) and len(_digest_cache) < _MAX_CACHED_FRAMES:
                _digest_cache[key] = digest
    return [digests[key] for key in keys]


def compute_thumbnails(frames: Sequence[Frame]) -> tuple[np.ndarray, dict[int, str]]:
    """Compute a grayscale thumbnail of each frame.

    Returns:
        (N, THUMBNAIL_SIZE, THUMBNAIL_SIZE) uint8 thumbnails, and an error message by index for
        each frame that cannot be decoded. The thumbnail of such a frame is zero.
    """
    thumbnails = np.zeros((len(frames), THUMBNAIL_SIZE, THUMBNAIL_SIZE), np.uint8)
    errors = {}
    for index, digest in enumerate(compute_digests(frames)):
        if isinstance(digest, MmfishError):
            errors[index] = str(digest)
        else:
            thumbnails[index] = digest.thumbnail
    return thumbnails, errors


def compute_descriptors(thumbnails: np.ndarray) -> np.ndarray:
    """Return (N, D) unit vectors whose dot product is the correlation of two thumbnails."""
    count, cell_size = len(thumbnails), THUMBNAIL_SIZE // _DESCRIPTOR_SIZE
    cells = thumbnails.reshape(count, _DESCRIPTOR_SIZE, cell_size, _DESCRIPTOR_SIZE, cell_size)
    means = cells.mean(axis=(2, 4), dtype=np.float32).reshape(count, _DESCRIPTOR_SIZE**2)
    means -= means.mean(axis=1, keepdims=True)
    return means / np.maximum(np.linalg.norm(means, axis=1, keepdims=True), 1e-3)


def find_similar_pairs(
    queries: np.ndarray, references: np.ndarray, min_similarity: float
) -> np.ndarray:
    """Find the nearest reference thumbnails of each query thumbnail, under every flip.

    Returns:
        (M, 3) query index, reference index and flip index of the pairs whose correlation is at
        least `min_similarity`. A uniform image matches nothing.
    """
    from scipy.spatial import KDTree

    descriptors = compute_descriptors(references)
    searchable = np.flatnonzero(descriptors.any(axis=1))
    if not len(searchable) or not len(queries):
        return np.empty((0, 3), int)
    # A tree over the principal components avoids comparing all pairs.
    components = np.linalg.eigh(descriptors.T @ descriptors)[1][:, -_SEARCH_DIMENSIONS:]
    tree = KDTree(descriptors[searchable] @ components)
    radius = np.sqrt(2 - 2 * min_similarity)
    pairs = []
    for flip_index, axes in enumerate(_FLIP_AXES):
        flipped = compute_descriptors(np.flip(queries, axes))
        _, neighbors = tree.query(
            flipped @ components, _NEIGHBOR_COUNT, eps=1, distance_upper_bound=2 * radius
        )
        for neighbor in neighbors.T:
            query = np.flatnonzero(neighbor < len(searchable))
            reference = searchable[neighbor[query]]
            candidates = np.column_stack([query, reference, np.full(len(query), flip_index)])
            similarities = (flipped[query] * descriptors[reference]).sum(axis=1)
            pairs.append(candidates[similarities >= min_similarity])
    return np.concatenate(pairs)


def find_duplicates(
    frames: Sequence[Frame], thumbnails: np.ndarray, queries: np.ndarray, references: np.ndarray
) -> dict[int, int]:
    """Find the query frames that duplicate a reference frame.

    Args:
        frames: N frames.
        thumbnails: (N, THUMBNAIL_SIZE, THUMBNAIL_SIZE) thumbnails of `frames`.
        queries: (Q,) indices into `frames`.
        references: (R,) indices into `frames`.

    Returns:
        For each query index that has a duplicate, one reference index.
    """
    pairs = find_similar_pairs(
        thumbnails[queries], thumbnails[references], _MIN_DUPLICATE_SIMILARITY
    )
    duplicates: dict[int, int] = {}
    for query, reference, flip_index in zip(
        queries[pairs[:, 0]], references[pairs[:, 1]], pairs[:, 2], strict=True
    ):
        if (
            query not in duplicates
            and _match_thumbnails(thumbnails[query], thumbnails[reference], flip_index)
            and _verify_duplicate(frames[query], frames[reference], flip_index)
        ):
            duplicates[int(query)] = int(reference)
    return duplicates


def _match_thumbnails(query: np.ndarray, reference: np.ndarray, flip_index: int) -> bool:
    """Compare two thumbnails pixel by pixel, after matching their mean and contrast."""
    query = np.flip(query, _FLIP_AXES[flip_index]).astype(np.float32)
    reference = reference.astype(np.float32)
    normalized = (query - query.mean()) * (reference.std() / query.std())
    return abs(normalized - (reference - reference.mean())).max() <= _MAX_DUPLICATE_DIFFERENCE


def _verify_duplicate(query: Frame, reference: Frame, flip_index: int) -> bool:
    """Compare large images at a higher resolution, since a thumbnail does not show small fish."""
    size = min(query.width, query.height, reference.width, reference.height) // _VERIFICATION_STRIDE
    if size <= THUMBNAIL_SIZE:
        return True
    first, second = (_make_thumbnail(read_frame(frame), size) for frame in (query, reference))
    return _match_thumbnails(first, second, flip_index)


def _digest_file(frames: list[Frame]) -> list[FrameDigest | MmfishError]:
    """Digest frames of one file, so that a video is decoded in a single pass."""
    return [
        pixels
        if isinstance(pixels, MmfishError)
        else FrameDigest(_make_thumbnail(pixels, THUMBNAIL_SIZE), _hash_pixels(pixels))
        for pixels in read_frames(frames)
    ]


def _hash_pixels(pixels: np.ndarray) -> str:
    """Model directories store this hash, so its definition is part of their format."""
    digest = hashlib.sha256(b"%dx%d" % pixels.shape[:2])
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()[:32]


def _make_thumbnail(rgb: np.ndarray, size: int) -> np.ndarray:
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    resized = cv2.resize(gray, (size, size), interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(resized, (0, 0), _BLUR_SIGMA)
