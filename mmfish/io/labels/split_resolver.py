"""Resolves the names of keys, subsets, files and directories to train, val and test."""

from __future__ import annotations

import re
from collections.abc import Iterable

SPLITS = ("train", "val", "test")  # in order of increasing protection from training

# The names that lead to a label file: its directories, its stem, and a subset inside it.
NamePath = tuple[str, ...]

_SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?)(?:set)?(?![a-z])"
)
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
# What tools put around a split's name: instances_train2017, obj_Validation_data, val.pkg.
_AFFIX = re.compile(
    r"(?<![a-z])(?:annotations?|anno?|coco|data(?:set)?|images?|instances|keypoints|labels?|masks?"
    r"|obj|person|pkg|region|set|split|via)(?![a-z])|(?<!\d)(?:19|20)\d\d(?!\d)|[\W_]"
)


def find_split_word(*names: str) -> str | None:
    """Return the split that the last word such as "valid" in `names` stands for, if any."""
    for name in reversed(names):
        if words := _SPLIT_WORD.findall(_separate_words(name)):
            return "".join(words[-1])
    return None


def parse_split_name(name: str) -> str | None:
    """Return the split if `name` as a whole names one: "val2017" does, "tank_test_01" does not."""
    match = _SPLIT_WORD.fullmatch(_AFFIX.sub("", _separate_words(name)))
    return "".join(match.groups("")) if match else None


def resolve_splits(name_paths: Iterable[NamePath]) -> dict[NamePath, str | None]:
    """Assign a split, or None, to each name path. The result is independent of their order.

    A name declares a split if the whole name is a split's name. A word inside a longer name does
    so only where the other names confirm it, as "fish_train" and "fish_val" do. If a path names
    several splits, the most protected one applies.
    """
    paths = set(name_paths)
    # A name that every path has distinguishes nothing, as "training" in training/{train,val}.
    shared = set.intersection(*map(set, paths)) if paths else set()
    distinctive = {path: set(path) - shared for path in paths}
    splits = {path: _select_split(map(parse_split_name, distinctive[path])) for path in paths}
    if not {"train", "val"} <= set(splits.values()):
        by_word = {
            path: splits[path] or _select_split(map(find_split_word, distinctive[path]))
            for path in paths
        }
        if _are_words_confirmed(set(by_word.values()), set().union(*distinctive.values())):
            splits = by_word
    default = _select_split(map(parse_split_name, shared))
    return {path: split or default for path, split in splits.items()}


def _separate_words(name: str) -> str:
    return _CAMEL_CASE_BOUNDARY.sub("_", name).casefold()


def _select_split(splits: Iterable[str | None]) -> str | None:
    return max(filter(None, splits), key=SPLITS.index, default=None)


def _are_words_confirmed(splits: set[str | None], names: set[str]) -> bool:
    """Trials are often named "training" or "test", so without "val" all names must be alike."""
    templates = {
        re.sub(r"\d+", "", _SPLIT_WORD.sub("", _separate_words(name)))
        for name in names
        if find_split_word(name)
    }
    return {"train", "val"} <= splits or (splits == {"train", "test"} and len(templates) == 1)
