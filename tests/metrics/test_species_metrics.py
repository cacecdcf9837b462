"""Per-species metrics and the confusion matrix of boxes."""

import numpy as np

from mmfish.geometry.conventions import from_upright
from mmfish.metrics.boxes import match_boxes
from mmfish.metrics.species import count_confusions, summarize_species
from mmfish.structures import Fish


def create_boxes(positions, **columns):
    boxes = np.add.outer(100.0 * np.array(positions), [0, 0, 40, 20])
    keypoints = np.empty((len(boxes), 0, 2))
    return Fish.create(keypoints, boxes=boxes, rotated_boxes=from_upright(boxes), **columns)


def test_each_kind_of_error_has_its_own_cell():
    # A correct cod, a cod called trout, a missed trout, an unknown species and a crowd.
    ground_truth = create_boxes(range(5), categories=[0, 0, 1, -1, 0], crowd=[0, 0, 0, 0, 1])
    predictions = create_boxes(
        [0, 1, 3, 4, 9], categories=[0, 1, 0, 0, 0], scores=[0.9, 0.8, 0.7, 0.6, 0.5]
    )
    confusion = count_confusions(predictions, ground_truth, False, 2)
    assert confusion.tolist() == [[1, 1, 0], [0, 0, 1], [1, 0, 0]]

    matches = match_boxes(predictions[:2], ground_truth[:3], False).matches
    species = summarize_species(matches, confusion, ["cod", "trout"], 0.5)
    cod, trout = species.metrics.values()
    assert (cod["fish"], cod["precision"], cod["recall"], trout["AP50"]) == (2, 1, 0.5, 0)
    assert species.format_tables().splitlines()[-1].split() == ["(no", "fish)", "1", "0", "0"]
