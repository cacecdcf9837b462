import numpy as np
from scipy.ndimage import distance_transform_edt

from mmfish.geometry.distance_transform import compute_distance_transform


def test_distance_transform_is_bitwise_equal_to_scipy():
    rng = np.random.default_rng(0)
    for width in range(50, 70):
        mask = rng.random((32, width)) < 0.01
        assert np.array_equal(compute_distance_transform(mask), distance_transform_edt(~mask))
