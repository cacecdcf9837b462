"""Reads label files of every format into a LabelSet, and writes them from one."""

from mmfish.io.labels.export import write_labels, write_splits
from mmfish.io.labels.matching import match_sets, match_skeleton
from mmfish.io.labels.reading import read_all_splits, read_labels, read_splits

__all__ = [
    "match_sets",
    "match_skeleton",
    "read_all_splits",
    "read_labels",
    "read_splits",
    "write_labels",
    "write_splits",
]
