"""The file layouts of YOLO data sets from Ultralytics, Roboflow and CVAT."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mmfish.errors import MmfishError
from mmfish.io.files import find_subdirectory, get_lowercase_suffix, walk_directory
from mmfish.io.labels.locate import (
    MAX_LAYOUT_DEPTH,
    index_images_by_stem,
    normalize_name,
    to_posix_path,
)
from mmfish.io.labels.split_resolver import SPLITS, find_split_word, parse_split_name
from mmfish.io.text import read_bytes, read_text, read_yaml
from mmfish.structures import Problem

CONFIG_SUFFIXES = (".yaml", ".yml")
_CONFIG_KEY = re.compile(rb"^\W*(names|nc|kpt_shape)\W*:", re.M)
_ROBOFLOW_TEST_ENTRY = "../test/images"  # written even if the export has no test split


def is_yolo_config(file: Path) -> bool:
    """Return whether a YAML file is a data set config such as data.yaml."""
    if not _CONFIG_KEY.search(read_bytes(file)):
        return False
    config = read_yaml(file)
    return isinstance(config, dict) and not {"names", "nc", "kpt_shape"}.isdisjoint(config)


def iter_configs(directory: Path) -> Iterator[Path]:
    """Yield the data set configs in `directory`, data.yaml first."""
    files = (file for suffix in CONFIG_SUFFIXES for file in directory.glob(f"[!.]*{suffix}"))
    return filter(is_yolo_config, sorted(files, key=lambda file: (file.stem != "data", file)))


def find_config_above(label_file: Path) -> Path | None:
    """Return the nearest data set config, beside `labels` or one directory further up."""
    parents = label_file.absolute().parents[:MAX_LAYOUT_DEPTH]
    depth = next((i for i, parent in enumerate(parents) if parent.name.casefold() == "labels"), -1)
    return next((file for parent in parents[: depth + 3] for file in iter_configs(parent)), None)


def list_declared_splits(config_file: Path) -> tuple[dict[str, list[Path]], list[Problem]]:
    """List the label files of each split that a config declares.

    Returns:
        The expected label file of every image by split, whether or not the file exists, and the
        declarations that were ignored. No training file is also in val or test.
    """
    config, root = read_yaml(config_file), config_file.parent
    files: dict[str, set[Path]] = defaultdict(set)
    problems = []
    for key, split, entry in _iter_split_entries(config):
        location = _resolve_entry(entry, root, str(config.get("path") or "."))
        label_files = _list_entry_files(location, root) if location else []
        if any(map(os.path.exists, label_files)):
            files[split].update(label_files)
            continue
        cause = "has no label files" if location else "does not exist"
        message = f"{config_file} declares `{key}: {entry}`, which {cause}."
        # Test images are often published without labels.
        if split != "test" or not (label_files or entry == _ROBOFLOW_TEST_ENTRY):
            raise MmfishError(f"{message} Correct the path, or remove the entry.")
        problems.append(Problem(message, "ignored_file", config_file))
    if files:
        problems += _find_undeclared_splits(config_file, set().union(*files.values()))
    # Ultralytics requires `val`, so a set without one repeats its training images there.
    for split in ("val", "test"):
        if files[split] >= files["train"]:
            files[split] -= files["train"]
    if files["test"] == files["val"]:
        files["test"].clear()
    if overlap := files["train"] & (files["val"] | files["test"]):
        files["train"] -= overlap
        message = f"{config_file}: {len(overlap):,} images of val or test are left out of train."
        problems.append(Problem(message, "ignored_file", config_file))
    return {split: sorted(files[split]) for split in SPLITS if files[split]}, problems


def find_label_directory(image_directory: Path) -> Path:
    """Return the parallel label directory (labels/train for images/train), else the argument."""
    for ancestor in (image_directory, *image_directory.parents)[:MAX_LAYOUT_DEPTH]:
        if ancestor.name.casefold() == "images" and (
            labels := find_subdirectory(ancestor.parent, "labels", "labelTxt")
        ):
            return labels / image_directory.relative_to(ancestor)
    return image_directory


def list_label_files(label_directory: Path, image_directory: Path) -> list[Path]:
    """Return the label files in a directory, and the expected path for each image without one."""
    names = {
        stem: f"{image.stem}.txt" for stem, image in index_images_by_stem(image_directory).items()
    }
    _, present = next(walk_directory(label_directory), (label_directory, []))
    names |= {normalize_name(name[:-4]): name for name in select_label_names(present)}
    return [label_directory / name for name in names.values()]


def select_label_names(names: Iterable[str]) -> list[str]:
    """Return the names of text files, without the other text files that tools add."""
    return [
        name
        for name in names
        if get_lowercase_suffix(name) == ".txt"
        and not name.casefold().startswith(("classes.", "readme."))
    ]


def _find_undeclared_splits(config_file: Path, declared_files: set[Path]) -> list[Problem]:
    """Report each split directory, as images/val or val/images, of which no label is read."""
    root = config_file.parent
    declared = {parent.resolve() for parent in {file.parent for file in declared_files}}
    message = "{}: not read, since {} declares it as none of train, val and test."
    return [
        Problem(message.format(directory, config_file.name), "ignored_file", directory)
        for directory in sorted([*root.glob("labels/*"), *root.glob("*/labels")])
        if any(map(parse_split_name, directory.parts[-2:]))
        and any(directory.glob("*.txt"))
        and directory.resolve() not in declared
    ]


def _iter_split_entries(config: dict[Any, Any]) -> Iterator[tuple[str, str, str]]:
    """Yield the key, the split and the path of each declaration."""
    for key in sorted(config.keys() - {"names", "path", "download"}, key=str):
        for entry in config[key] if isinstance(config[key], list) else [config[key]]:
            if not isinstance(entry, str) or not entry.strip():
                continue
            if entry.endswith(".txt"):  # CVAT's key is the name of a subset, which is free text
                yield key, find_split_word(Path(entry).stem, str(key)) or "train", entry
            elif split := parse_split_name(str(key)):
                yield key, split, entry


def _resolve_entry(entry: str, root: Path, declared_root: str = ".") -> Path | None:
    """Roboflow writes ../train, CVAT data/images, and others a path on their own machine."""
    entry = to_posix_path(entry)
    parts = [part for part in entry.split("/") if part]
    # val/images must not be shortened to the `images` that holds every split.
    shortened = [
        root.joinpath(*parts[start:])
        for start in range(len(parts))
        if parts[start] != ".." and find_split_word(*parts[start:]) == find_split_word(*parts[-2:])
    ]
    declared = [] if declared_root == "." else [root / to_posix_path(declared_root) / entry]
    return next(filter(os.path.exists, [*declared, *shortened, root / entry]), None)


def _list_entry_files(location: Path, root: Path) -> list[Path]:
    """Return the expected label files of an image directory or of a text file of image paths."""
    if location.is_dir():
        return [
            file
            for directory, _ in walk_directory(find_subdirectory(location, "images") or location)
            for file in list_label_files(find_label_directory(directory), directory)
        ]
    lines = filter(None, map(str.strip, read_text(location).splitlines()))
    names = [to_posix_path(line).rpartition("/") for line in lines]
    directories = {
        parent: find_label_directory(
            _resolve_entry(parent or ".", location.parent if parent[:2] == "./" else root)
            or location.parent / parent
        )
        for parent in {parent for parent, _, _ in names}
    }
    return [directories[parent] / f"{Path(name).stem}.txt" for parent, _, name in names]
