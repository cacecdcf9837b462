"""Converts labels from one format to another."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from mmfish.errors import MmfishError
from mmfish.io.atomic import SCRATCH_PREFIX
from mmfish.io.labels import read_all_splits, read_labels
from mmfish.io.labels.export import get_frame_directory, is_file_output, stage_splits
from mmfish.io.labels.masks import trace_mask_files
from mmfish.io.labels.provenance import is_model_labeled
from mmfish.io.output_guard import guard_directory, guard_files
from mmfish.io.text import read_text

_MANIFEST = ".mmfish.files"  # lists what convert wrote into a directory


@dataclass
class ConversionResult:
    images: int  # number of images written, over all splits
    problems: list[str]  # input records that were skipped
    losses: list[str]  # what the output format cannot hold
    is_model_labeled: bool


def convert(
    labels: Path | str, out: Path | str, to: str, *, overwrite: bool = False
) -> ConversionResult:
    """Write labels in another format, keeping their splits apart.

    Args:
        labels: A label file or directory in any format.
        out: A directory, or a file with the suffix of a single-file format.
        to: The output format, such as "coco" or "yolo".
        overwrite: Replace a modified or foreign file, or write into a directory that is not empty.
            An input is never replaced.
    """
    out = Path(out)
    is_file = is_file_output(out, to)
    splits = read_all_splits(labels, require_images=False)
    losses = []
    if is_file and list(splits) == ["train", "val"]:
        # This fails if the splits have separate paths, so that they can be converted one by one.
        with suppress(MmfishError):
            splits = {"train": read_labels(labels, require_images=False)}
            losses.append(f"{out.name} cannot hold the division into train and val: it has both.")
    frames = [frame for split in splits.values() for frame in split.frames]
    inputs: list[Path | None] = [Path(labels), *(split.source for split in splits.values())]
    inputs += {path for frame in frames for path in (frame.path, frame.mask_path)}
    splits = {name: trace_mask_files(split) for name, split in splits.items()}
    if is_file:
        with (
            guard_files([out], inputs=inputs, overwrite=overwrite) as guard,
            guard.replace_file(out) as scratch_path,
        ):
            losses += stage_splits(splits, out, to, scratch_path)
            for image in get_frame_directory(scratch_path).glob("*"):
                with guard.replace_file(get_frame_directory(out) / image.name) as image_path:
                    image.rename(image_path)
    else:
        with (
            guard_directory(out, inputs=inputs, overwrite=overwrite),
            TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=out) as scratch_directory,
        ):
            losses += stage_splits(splits, out, to, Path(scratch_directory), create_val=True)
            _replace_files(Path(scratch_directory), out)
    return ConversionResult(
        sum(len(split.frames) for split in splits.values()),
        [problem for split in splits.values() for problem in split.problems],
        losses,
        any(map(is_model_labeled, splits.values())),
    )


def _replace_files(source: Path, target: Path) -> None:
    """Move the files of `source` into `target`, and delete only those of an earlier conversion."""
    manifest = target / _MANIFEST
    previous = set(read_text(manifest).splitlines()) if manifest.exists() else set()
    for name in previous.intersection(_list_relative_files(target)):
        (target / name).unlink()
    names = _list_relative_files(source)
    manifest.write_text("\n".join(names), encoding="utf-8", errors="backslashreplace")
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).replace(target / name)


def _list_relative_files(root: Path) -> list[str]:
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())
