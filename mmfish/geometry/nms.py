"""Non-maximum suppression on keypoints."""

import numpy as np

# The multiply-adds of one matrix product. A call has a fixed cost, but from four times this size
# OpenBLAS starts threads, which take cores from the networks.
BLOCK_PRODUCT_SIZE = 2**16


def keypoint_nms(
    points: np.ndarray, radii: np.ndarray, alternatives: np.ndarray | None = None
) -> tuple[list[int], np.ndarray]:
    """Suppress each fish whose RMS keypoint distance to a kept fish is within that one's radius.

    Args:
        points: (N, K) complex keypoints, in descending order of score.
        radii: (N,) suppression radii in pixels.
        alternatives: (N, K) another interpretation of each fish, such as head and tail reversed.
            A fish is also suppressed if its alternative is within the radius.

    Returns:
        The indices of the M kept fish, and an (M, N) mask of the `points` within their radii.
    """
    vectors = np.array([points] if alternatives is None else [points, alternatives]).view(float)
    # |a - b|² <= r² is equivalent to a·b - |b|² / 2 >= (|a|² - r²) / 2.
    half_norms = np.einsum("ank,ank->an", vectors, vectors)[:, None] / 2  # (1 or 2, 1, N)
    thresholds = (half_norms[0, 0] - radii**2 * (points.shape[1] / 2))[:, None]
    block_size = BLOCK_PRODUCT_SIZE // max(vectors[0].size, 1) + 1
    is_pending = np.ones(len(points), bool)
    kept, neighbors = [], []
    while len(block := is_pending.nonzero()[0][:block_size]):
        is_near = vectors[0, block] @ vectors.swapaxes(1, 2) - half_norms >= thresholds[block]
        is_near[0, np.arange(len(block)), block] = True  # despite rounding or NaN points
        is_far = ~(is_near[0] | is_near[-1])
        for row, index in enumerate(block.tolist()):
            if is_pending[index]:
                is_pending &= is_far[row]
                kept.append(index)
                neighbors.append(is_near[0, row])
    return kept, np.array(neighbors, bool).reshape(len(kept), len(points))
