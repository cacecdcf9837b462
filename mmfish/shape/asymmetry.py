"""Appearance features that distinguish the head end of a fish from its tail end."""

import numpy as np


def compute_asymmetry_features(crops: np.ndarray) -> np.ndarray:
    """Compute features that are invariant to reflection and change sign if a fish is reversed.

    Args:
        crops: (N, length, width) gray crops or silhouettes, with the body axis along axis 1.

    Returns:
        (N, length * width) unit vectors.
    """
    symmetric = crops + crops[:, :, ::-1]
    features = (symmetric - symmetric[:, ::-1]).reshape(len(crops), -1)
    return features / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-6)
