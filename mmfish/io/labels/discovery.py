"""Finds the label files at a path, and assigns them to train, val and test."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from itertools import islice
from pathlib import Path, PurePosixPath

from mmfish.errors import MmfishError
from mmfish.io.files import REVIEW_LOG, get_lowercase_suffix, make_natural_sort_key, walk_directory
from mmfish.io.labels import yolo_layout
from mmfish.io.labels.format_detection import (
    LABEL_SUFFIXES,
    TEXT_SUFFIXES,
    detect_format,
    is_results_list,
)
from mmfish.io.labels.formats import PER_IMAGE_FORMATS, READERS
from mmfish.io.labels.locate import find_image_directory, normalize_name, to_posix_path
from mmfish.io.labels.split_resolver import (
    SPLITS,
    NamePath,
    find_split_word,
    parse_split_name,
    resolve_splits,
)
from mmfish.io.media.images import IMAGE_SUFFIXES
from mmfish.io.media.listing import MEDIA_SUFFIXES
from mmfish.io.text import read_text
from mmfish.structures import Problem

REVIEW_SUFFIX = ".review"
UNLABELED_FORMAT = "images"  # photos and videos whose only labels are those of their review
_FORMATS_WITH_SUBSETS = ("coco", "cvat")  # their readers have `list_subsets`
_DEEPLABCUT_LABEL_DIRECTORY = "labeled-data"


@dataclass
class LabelSource:
    """The label files of one split, all in one format."""

    path: Path
    format: str
    files: list[Path]
    problems: list[Problem] = field(default_factory=list)
    subsets: set[tuple[Path, str]] | None = None  # the subsets to read by file; None for all


@dataclass(frozen=True)
class _Candidate:
    """A label file, or one subset of its images."""

    format: str
    file: Path
    names: NamePath  # what may declare its split
    subset: str = ""


def find_sources(path: Path, allow_unlabeled: bool = False) -> dict[str, LabelSource]:
    """Return the sources at `path` in the order train, val, test. The default split is train.

    Photos or videos without label files are a source if they have a review, or `allow_unlabeled`.
    """
    if not path.exists():
        raise MmfishError(f"{path} does not exist.")
    if not path.is_dir() and path.suffix.lower() not in MEDIA_SUFFIXES:
        return _find_file_sources(path)
    sources = _find_directory_sources(path) if path.is_dir() else {}
    review = get_unlabeled_review_directory(path)
    has_review = (review / REVIEW_LOG).is_file()
    if not sources and (has_review or allow_unlabeled):
        return {"train": LabelSource(path, UNLABELED_FORMAT, [path])}
    if not sources:
        raise MmfishError(
            f"{path} holds no labels in any of the formats: {', '.join(READERS)}. "
            f"`mmfish review {path}` labels photos and videos."
        )
    if has_review:
        message = f"{review}: not read, since {path} also has label files."
        next(iter(sources.values())).problems.append(Problem(message, "ignored_file", review))
    return sources


def get_unlabeled_review_directory(path: Path) -> Path:
    """Return the review directory inside a directory of photos, or beside one video or photo."""
    if path.is_dir():
        return path / (UNLABELED_FORMAT + REVIEW_SUFFIX)
    return path.with_name(path.name + REVIEW_SUFFIX)


def _find_file_sources(path: Path) -> dict[str, LabelSource]:
    if path.suffix.lower() in yolo_layout.CONFIG_SUFFIXES:
        declared = yolo_layout.is_yolo_config(path) and _find_declared_sources(path)
        return declared or find_sources(path.parent)
    # Only for a named file: in a directory, predictions must not be mistaken for labels.
    format_ = detect_format(path)
    if not format_ and (
        path.with_name(f"{path.name}.meta.json").is_file() or is_results_list(path)
    ):
        format_ = "predictions"
    if format_ is None:
        # read_text raises if the cause is the encoding.
        if path.suffix.lower() in TEXT_SUFFIXES and not read_text(path).strip():
            raise MmfishError(f"{path} is empty.")
        raise MmfishError(f"{path} is in none of the label formats: {', '.join(READERS)}.")
    return _assign_splits(path, list(_iter_subsets(format_, path, ())), [])


def _find_declared_sources(config_file: Path) -> dict[str, LabelSource]:
    splits, problems = yolo_layout.list_declared_splits(config_file)
    sources: dict[str, LabelSource] = {}
    for split, files in splits.items():
        # Roboflow's "YOLOv5 oriented boxes" has a data.yaml and DOTA label files.
        is_dota = next(filter(None, map(detect_format, filter(Path.exists, files))), "") == "dota"
        format_, files = ("dota", files) if is_dota else ("yolo", [config_file, *files])
        sources[split] = LabelSource(config_file, format_, files, [] if sources else problems)
    return sources


def _find_directory_sources(root: Path) -> dict[str, LabelSource]:
    # An unpacked archive often has one directory around the data set.
    children = list(islice(root.glob("[!._]*"), 2))
    is_wrapper = len(children) == 1 and children[0].is_dir()
    for config_file in yolo_layout.iter_configs(children[0] if is_wrapper else root):
        if sources := _find_declared_sources(config_file):
            return sources
    label_root = yolo_layout.find_label_directory(root)
    read_image_sets = cache(_read_image_sets)
    candidates: list[_Candidate] = []
    errors: dict[Path, MmfishError] = {}
    for directory, file_names in walk_directory(label_root):
        parents = directory.parts[len(label_root.parts) :]
        for format_, file in _detect_label_files(directory, file_names, errors):
            if format_ in PER_IMAGE_FORMATS:
                listed, stem = read_image_sets(directory.parent), normalize_name(file.stem)
                names = (
                    *parents,
                    *listed.get(stem, ()),
                    *listed.get(f"{directory.name}/{stem}", ()),
                )
            elif _DEEPLABCUT_LABEL_DIRECTORY in file.absolute().parts:
                # The directories below it are named after videos, and the files after people.
                is_inside = _DEEPLABCUT_LABEL_DIRECTORY not in parents
                names = () if is_inside else parents[: parents.index(_DEEPLABCUT_LABEL_DIRECTORY)]
            else:
                names = (*parents, file.stem)
            candidates += _iter_subsets(format_, file, names)
    problems = [Problem(str(error), "bad_record", file) for file, error in errors.items()]
    sources = _assign_splits(root, _drop_derived_tables(candidates, problems), problems)
    # One image's file is a bad record, but a split must not be lost with its file.
    if all(source.format != "labelme" for source in sources.values()):
        for file, error in errors.items():
            split = find_split_word(*file.parts[len(label_root.parts) :])
            if not sources or find_split_word(file.stem) or (split and split not in sources):
                raise error
    return sources


def _detect_label_files(
    directory: Path, names: list[str], errors: dict[Path, MmfishError]
) -> list[tuple[str, Path]]:
    """Return the format and path of each label file in a directory. Adds to `errors`."""
    files: list[tuple[str, Path]] = []
    text_format = None
    for file in (
        directory / name for name in names if get_lowercase_suffix(name) in LABEL_SUFFIXES
    ):
        suffix = file.suffix.lower()
        if (text_format and suffix == ".txt") or (suffix == ".h5" and not _is_collected_data(file)):
            continue
        try:
            format_ = detect_format(file)
        except MmfishError as error:
            errors[file] = error
            continue
        if format_ in ("yolo", "dota"):
            text_format = format_
        elif format_:
            files.append((format_, file))
        elif _is_collected_data(file) or (
            suffix in (".json", ".xml") and parse_split_name(file.stem)
        ):
            errors[file] = MmfishError(f"{file} is in none of the label formats.")
    image_directory = find_image_directory(directory)
    is_label_directory = image_directory != directory
    text_names = yolo_layout.select_label_names(names)
    if is_label_directory and text_names and not text_format:
        are_negatives = not any((directory / name).stat().st_size for name in text_names)
        if are_negatives:
            text_format = "dota" if "labeltxt" in map(str.casefold, directory.parts) else "yolo"
    if text_format:
        text_files = yolo_layout.list_label_files(directory, image_directory)
        return files + [(text_format, file) for file in text_files]
    if files:
        return files
    masks = [name for name in names if get_lowercase_suffix(name) in IMAGE_SUFFIXES]
    if not is_label_directory:  # Roboflow saves a_mask.png beside a.jpg
        mask_stems = {f"{name.rpartition('.')[0]}_mask" for name in masks}
        masks = [name for name in masks if name.rpartition(".")[0] in mask_stems]
    return [("masks", directory / name) for name in masks]


def _read_image_sets(root: Path) -> dict[str, list[str]]:
    """Return the splits that list each image: Pascal VOC's by stem, Darknet's by directory/stem."""
    splits = defaultdict(list)
    for split in SPLITS:
        for file in root.glob(f"ImageSets/*/{split}.txt"):
            for stem in read_text(file).splitlines():
                splits[normalize_name(stem.strip())].append(split)
    for name in ("train", "val", "valid", "test") if any(root.glob("*.data")) else ():
        for file in root.glob(f"{name}.txt"):
            for line in read_text(file).splitlines():
                path = PurePosixPath(to_posix_path(line.strip()))
                splits[f"{path.parent.name}/{normalize_name(path.stem)}"].append(name)
    return splits


def _iter_subsets(format_: str, file: Path, names: NamePath) -> Iterator[_Candidate]:
    if format_ not in _FORMATS_WITH_SUBSETS:
        yield _Candidate(format_, file, names)
        return
    subsets = import_module(f"{__package__}.{format_}").list_subsets(file)
    splits = {subset: find_split_word(subset) for subset in subsets}
    default = "train" if any(splits.values()) else ""
    for subset, split in splits.items():
        yield _Candidate(format_, file, (*names, split or default), subset)


def _is_collected_data(file: Path) -> bool:
    return file.name.casefold().startswith("collecteddata")


def _drop_derived_tables(candidates: list[_Candidate], problems: list[Problem]) -> list[_Candidate]:
    """A DeepLabCut project also holds predictions, merged tables, and an .h5 of each CSV file."""
    tables = {candidate.file for candidate in candidates if candidate.format == "deeplabcut"}
    originals = {file for file in tables if _DEEPLABCUT_LABEL_DIRECTORY in file.parts} or tables
    labeled = set(filter(_is_collected_data, originals)) or originals
    problems += [
        Problem(f"{file}: not read, since it is not a CollectedData file.", "ignored_file", file)
        for file in sorted(originals - labeled)
        if not file.name.startswith("machinelabels")
    ]
    labeled -= {file.with_suffix(".h5") for file in labeled if file.suffix != ".h5"}
    dropped = tables - labeled
    return [candidate for candidate in candidates if candidate.file not in dropped]


def _assign_splits(
    root: Path, candidates: list[_Candidate], problems: list[Problem]
) -> dict[str, LabelSource]:
    splits = resolve_splits(candidate.names for candidate in candidates)
    by_split = defaultdict(list)
    for candidate in candidates:
        by_split[splits[candidate.names]].append(candidate)
    if "train" not in by_split and None in by_split:
        by_split["train"] = by_split.pop(None)
    if unassigned := by_split.pop(None, None):
        problems.append(_describe_ignored(unassigned, "it is in neither train, val nor test"))
    sources = {split: _make_source(root, by_split[split]) for split in SPLITS if split in by_split}
    if sources:
        next(iter(sources.values())).problems += problems
    return sources


def _make_source(root: Path, candidates: list[_Candidate]) -> LabelSource:
    """Of several formats in one split, use the one that READERS lists first."""
    by_format = defaultdict(list)
    for candidate in candidates:
        by_format[candidate.format].append(candidate)
    format_, *others = [name for name in (*READERS, "predictions") if name in by_format]
    files = sorted({candidate.file for candidate in by_format[format_]}, key=make_natural_sort_key)
    problems = [_describe_ignored(by_format[name], f"{files[0].name} is used") for name in others]
    subsets = None
    if format_ in _FORMATS_WITH_SUBSETS:
        subsets = {(candidate.file, candidate.subset) for candidate in by_format[format_]}
    is_one_file = len(files) == 1 and format_ not in PER_IMAGE_FORMATS
    return LabelSource(files[0] if is_one_file else root, format_, files, problems, subsets)


def _describe_ignored(candidates: list[_Candidate], reason: str) -> Problem:
    file = candidates[0].file
    others = f" (and {len(candidates) - 1:,} more files)" if len(candidates) > 1 else ""
    return Problem(f"{file}{others}: not read, since {reason}.", "ignored_file", file)
