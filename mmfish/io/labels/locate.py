"""Finds the images that a label file names, including paths from another machine."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path
from urllib.parse import unquote, urlsplit

from mmfish.io.files import find_subdirectory, get_lowercase_suffix, walk_directory
from mmfish.io.labels.split_resolver import find_split_word
from mmfish.io.media.images import IMAGE_SUFFIXES

MISSING_IMAGE = "the image is missing"

_MASK_DIRECTORIES = frozenset(
    {"ann_dir", "mask", "masks", "segmentationclass", "segmentationobject", "segmentations"}
    | {"ground_truth", "groundtruth", "gt"}
)
_LABEL_DIRECTORIES = _MASK_DIRECTORIES | {
    *("ann", "annfiles", "annotation", "annotations", "json", "jsons", "labels", "labeltxt", "xml")
}
_IMAGE_DIRECTORIES = ("images", "image", "imgs", "img", "img_dir", "jpegimages", "JPEGImages")
MAX_LAYOUT_DEPTH = 4  # directories from `labels` down to a label file; CVAT's deepest layout has 3

_DirectoryNames = tuple[str, ...]  # normalized names of the directories that lead to a file


def find_image_directory(label_directory: Path) -> Path:
    """Return the parallel image directory (images/train for labels/train), else the argument."""
    directory = label_directory.absolute()
    for ancestor in (directory, *directory.parents)[:MAX_LAYOUT_DEPTH]:
        if ancestor.name.casefold() in _LABEL_DIRECTORIES:
            images = find_subdirectory(ancestor.parent, *_IMAGE_DIRECTORIES)
            if images and (images / directory.relative_to(ancestor)).is_dir():
                return images / directory.relative_to(ancestor)
    images = directory.parent / re.sub(r"(?<=[_-])mask(?=s?$)", "image", directory.name)
    return images if images != directory and images.is_dir() else label_directory  # train_masks


def index_images_by_stem(directory: Path) -> dict[str, Path]:
    """Return the images directly in `directory`, keyed by their normalized stems."""
    _, names = next(walk_directory(directory), (directory, []))
    images = (name for name in names if get_lowercase_suffix(name) in IMAGE_SUFFIXES)
    return {normalize_name(name.rpartition(".")[0]): directory / name for name in images}


def normalize_name(name: str) -> str:
    """Normalize case and Unicode form, as Windows and macOS do to compare file names."""
    return unicodedata.normalize("NFC", name).casefold()


def to_posix_path(name: str) -> str:
    """Convert a path of any operating system, or a URL, to a path with forward slashes."""
    return (unquote(urlsplit(name).path) if "://" in name else name).replace("\\", "/")


class ImageFinder:
    """Resolves image names in and near a label directory, never to another split's image."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def find_images(self, names: Iterable[str], label_stem: str) -> dict[str, list[Path]]:
        """Resolve image names, which may lack their suffixes.

        Args:
            names: Paths or URLs as the label file spells them.
            label_stem: Stem of the label file, which may name its split.

        Returns:
            The matching files of each name: none if it is missing, several if it is ambiguous.
        """
        matches: dict[str, list[Path]] = {}
        moved = defaultdict(list)
        for name in names:
            posix_name = to_posix_path(name)
            path = self.directory / posix_name
            # Path.is_file raises for a name that is too long.
            if os.path.isfile(path):  # noqa: PTH113
                matches[name] = [path]
            else:
                parent, _, file_name = normalize_name(posix_name).rpartition("/")
                moved[parent].append((name, file_name))
        for parent, files in moved.items():
            matches |= self._find_moved_images(parent.split("/"), files, label_stem)
        return matches

    def _find_moved_images(
        self, parents: list[str], files: list[tuple[str, str]], label_stem: str
    ) -> dict[str, list[Path]]:
        """Match the images of one former directory to the best-ranked present directory."""
        directory_split = find_split_word(parents[-1])
        split = directory_split or find_split_word(label_stem)
        match_counts = Counter(
            directory for _, file_name in files for directory, _ in self._index.get(file_name, ())
        )
        ranks, other_splits = {}, set()
        for directory, match_count in match_counts.items():
            common_depth = sum(takewhile(bool, map(eq, reversed(directory), reversed(parents))))
            if common_depth == 0 and parents[-1] in self._directory_names:
                continue  # the stated directory exists, so an image that it lacks is missing
            candidate_split = find_split_word(*directory[-2:])
            if split and candidate_split and split != candidate_split:
                other_splits.add(directory)
            ranks[directory] = common_depth, split == candidate_split, match_count
        if directory_split or ranks.keys() - other_splits:
            ranks = {key: rank for key, rank in ranks.items() if key not in other_splits}
        matches = {}
        for name, file_name in files:
            candidates = [
                (ranks[directory], path)
                for directory, path in self._index.get(file_name, ())
                if directory in ranks
            ]
            best_rank = max((rank for rank, _ in candidates), default=None)
            matches[name] = [path for rank, path in candidates if rank == best_rank]
        return matches

    @cached_property
    def _index(self) -> dict[str, list[tuple[_DirectoryNames, Path]]]:
        """Every file under the search roots by normalized name, and images also by stem."""
        by_name, by_stem = defaultdict(list), defaultdict(list)
        for root in self._list_search_roots():
            for directory, names in walk_directory(root):
                parents = tuple(
                    normalize_name(part) for part in directory.parts[len(root.parts) - 1 :]
                )
                if not _MASK_DIRECTORIES.isdisjoint(parents[1:]):
                    continue
                for name in names:
                    entry = parents, directory / name
                    by_name[normalize_name(name)].append(entry)
                    if get_lowercase_suffix(name) in IMAGE_SUFFIXES:
                        by_stem[normalize_name(name).rpartition(".")[0]].append(entry)
        return {**by_stem, **by_name}

    @cached_property
    def _directory_names(self) -> set[str]:
        return {parents[-1] for entries in self._index.values() for parents, _ in entries}

    def _list_search_roots(self) -> list[Path]:
        """Return the label directory, and the image directories beside e.g. `annotations`."""
        directory = self.directory.resolve()
        for ancestor in (directory, directory.parent):
            if ancestor.name.casefold() in _LABEL_DIRECTORIES:
                return [directory] + [
                    sibling
                    for sibling in sorted(ancestor.parent.iterdir())
                    if sibling.name.casefold() in _IMAGE_DIRECTORIES
                    or find_split_word(sibling.name)
                ]
        return [directory]


class SameStemImageFinder:
    """Finds the image with the same stem as a label file, listing each directory once."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, Path]] = {}

    def find_image(self, label_file: Path) -> Path | None:
        directory = label_file.parent
        if directory not in self._listings:
            self._listings[directory] = index_images_by_stem(find_image_directory(directory))
        return self._listings[directory].get(normalize_name(label_file.stem))


def describe_unresolved_image(paths: list[Path]) -> str:
    """Describe why the `ImageFinder` matches of a name are not exactly one image."""
    return f"it could be {paths[0]} or {paths[1]}" if paths else MISSING_IMAGE
