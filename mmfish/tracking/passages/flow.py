"""Solves the flow through one window of detections, and splits it into the paths of single fish."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.optimize import milp

from mmfish.tracking.passages.steps import Steps

HIDDEN_COST = 0.3  # of a fish for each frame in which another one hides it
# Of a detection on the path of another species. At twice HIDDEN_COST, a second fish would explain
# the errors of a classifier as well as one fish only if they affected half of the frames.
MISMATCH_COST = 2 * HIDDEN_COST
# Of the start or end of a path: through the image border, in open water, and beside another fish.
BORDER_COST, ISOLATED_COST, CROWDED_COST = 1.0, 10.0, 60.0


def find_paths(
    nodes: np.ndarray, steps: Steps, is_open: np.ndarray, carried_count: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the species and the node indices of each fish.

    Each species has its own flow. Its arcs are the steps, then four of each node: a start, an end,
    the fish that was detected, and hidden fish. Only one species takes the third.

    Args:
        nodes: (N,) NODE records.
        steps: Between `nodes`.
        is_open: (2, N) true where a path may start, and end, as freely as at the border.
        carried_count: The first nodes each continue one path of the previous window.
    """
    count, species_codes = len(nodes), np.unique(nodes["species"])
    has_neighbor = [np.bincount(ends, minlength=count) > 0 for ends in steps[1::-1]]
    terminal_costs = np.where(has_neighbor, CROWDED_COST, ISOLATED_COST)
    terminal_costs[:, nodes["is_at_border"]] = ISOLATED_COST
    is_crossing = nodes["is_at_border"] & [nodes["is_inbound"], ~nodes["is_inbound"]]
    terminal_costs[is_open | is_crossing] = BORDER_COST
    shared_costs = [steps.costs, *terminal_costs, -nodes["evidence"], np.full(count, HIDDEN_COST)]
    costs = np.tile(np.concatenate(shared_costs), (len(species_codes), 1))
    starts, detected = (len(steps.costs) + arc * count + np.arange(count) for arc in (0, 2))
    is_match = nodes["species"] == species_codes[:, None]
    costs[:, detected] += MISMATCH_COST * ~is_match
    lower, upper = np.zeros(costs.shape), np.full(costs.shape, np.inf)
    lower[:, starts[:carried_count]] = upper[:, starts[:carried_count]] = is_match[
        :, :carried_count
    ]

    identity = sparse.identity(count, format="csc")
    arrivals = [identity[:, steps.targets], identity, None, -identity, -identity]
    departures = [identity[:, steps.sources], None, identity, -identity, -identity]
    conservation = sparse.block_diag([sparse.bmat([arrivals, departures])] * len(species_codes))
    exclusion = sparse.hstack([sparse.eye(count, costs.shape[1], detected[0])] * len(species_codes))
    solution = milp(
        costs.ravel(),
        integrality=1,
        bounds=(lower.ravel(), upper.ravel()),
        constraints=[(conservation, 0, 0), (exclusion, 0, 1)],
    )
    flows = solution.x.round().astype(int).reshape(costs.shape)
    for species, flow in zip(species_codes.tolist(), flows, strict=True):
        successors = defaultdict(list)
        for step in np.repeat(np.arange(len(steps.costs)), flow[: len(steps.costs)]):
            successors[steps.sources[step]].append(steps.targets[step])
        for start in np.repeat(np.arange(count), flow[starts]):
            path = [start]
            while successors[path[-1]]:
                path.append(successors[path[-1]].pop())
            yield species, np.array(path)
