"""One-to-one matching by linear assignment."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def solve_assignment(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of the matching that maximizes the sum of positive `scores`."""
    rows, columns = linear_sum_assignment(np.maximum(scores, 0), maximize=True)
    is_positive = scores[rows, columns] > 0
    return rows[is_positive], columns[is_positive]
