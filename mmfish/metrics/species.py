"""Metrics of each species, and the confusion matrix between species."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mmfish.metrics.boxes import compute_box_similarity
from mmfish.metrics.keypoints import Matches, compute_average_precision, match_by_similarity
from mmfish.structures import Fish


@dataclass(frozen=True)
class SpeciesMetrics:
    """Of C species. Precision, recall and the matrix are at IoU 0.5 and one score threshold."""

    names: tuple[str, ...]
    # For each labeled species: "fish" (the count of labels), "AP", "AP50", "precision", "recall".
    metrics: dict[str, dict[str, float]]
    # (C + 1, C + 1) counts, by labeled species (row) and predicted species (column). The last row
    # has the predictions on no fish, and the last column the missed fish.
    confusion: list[list[int]]

    def format_tables(self) -> str:
        """Return the metrics and the confusion matrix as aligned text."""
        metric_rows = [["species", "fish", "AP", "AP50", "precision", "recall"]]
        for name, values in self.metrics.items():
            count, *fractions = values.values()
            metric_rows.append([name, f"{count:.0f}", *(f"{value:.3f}" for value in fractions)])
        confusion_rows = [["labeled \\ predicted", *self.names, "(missed)"]]
        for name, counts in zip([*self.names, "(no fish)"], self.confusion, strict=True):
            confusion_rows.append([name, *map(str, counts)])
        return f"{_format_table(metric_rows)}\n\n{_format_table(confusion_rows)}"


def _format_table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in rows
    )


def count_confusions(
    predictions: Fish, ground_truth: Fish, rotated: bool, species_count: int
) -> np.ndarray:
    """Return the confusion matrix of one image, whose boxes are matched whatever their species.

    Fish of unknown species, crowds and the predictions on them are not counted.
    """
    predictions = predictions[np.argsort(-predictions.scores, kind="stable")]
    ious, is_ignored = compute_box_similarity(predictions, ground_truth, rotated)
    is_ignored = is_ignored | (ground_truth.categories < 0)
    matches, target_indices = match_by_similarity(
        replace(predictions, categories=np.zeros_like(predictions.categories)),
        replace(ground_truth, categories=np.zeros_like(ground_truth.categories)),
        is_ignored,
        ious,
    )
    is_matched, is_counted = matches.is_true_positive[:, 0], matches.is_counted[:, 0]
    labeled = np.full(len(predictions), species_count)
    labeled[is_matched] = ground_truth.categories[target_indices[is_matched]]
    is_missed = ~is_ignored
    is_missed[target_indices[is_matched]] = False
    counts = np.zeros((species_count + 1, species_count + 1), int)
    np.add.at(counts, (labeled[is_counted], predictions.categories[is_counted]), 1)
    np.add.at(counts, (ground_truth.categories[is_missed], species_count), 1)
    return counts


def summarize_species(
    matches: Matches, confusion: np.ndarray, names: Sequence[str], min_score: float
) -> SpeciesMetrics:
    """Return the metrics of each species that has labels, with `confusion` attached."""
    metrics = {}
    for category, count in zip(
        *np.unique(matches.target_categories, return_counts=True), strict=True
    ):
        precisions = compute_average_precision(matches, category)
        rows = (matches.categories == category) & (matches.scores >= min_score)
        true_positives = int(matches.is_true_positive[rows, 0].sum())
        metrics[names[category]] = {
            "fish": int(count),
            "AP": float(precisions.mean()),
            "AP50": float(precisions[0]),
            "precision": true_positives / max(int(matches.is_counted[rows, 0].sum()), 1),
            "recall": true_positives / int(count),
        }
    return SpeciesMetrics(tuple(names), metrics, confusion.tolist())
