"""Reads the .json or .csv of `mmfish predict` as labels. Its metadata file lists the images."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from mmfish.errors import MmfishError
from mmfish.io.labels import coco
from mmfish.io.labels.builder import LabelBuilder
from mmfish.io.labels.coco_results import read_results
from mmfish.io.labels.records import ImageRecord, parse_image_size
from mmfish.io.results.metadata import get_metadata_path, read_metadata
from mmfish.io.text import read_json


def read_records(files: Sequence[Path], builder: LabelBuilder) -> None:
    """Add one result to `builder`. Without a metadata file, it is another model's results list."""
    [file] = files
    if not get_metadata_path(file).is_file():
        return read_results(file, builder)
    builder.description = "Model-labelled by mmfish predict."
    metadata = read_metadata(get_metadata_path(file))
    if metadata.command != "predict":
        raise MmfishError(
            f"{file} is a result of `mmfish {metadata.command}`. Only the output of "
            "`mmfish predict` can be read as labels."
        )
    if not metadata.complete:
        raise MmfishError(f"{file} is unfinished. Repeat its `mmfish predict` command first.")
    skeleton, names = metadata.skeleton, metadata.skeleton.names
    builder.declare_points(names)
    builder.edges += [(names[start], names[end]) for start, end in skeleton.edges]
    builder.pairs += [(names[left], names[right]) for left, right in skeleton.pairs]
    id_by_species = dict(zip(metadata.species, metadata.category_ids, strict=False))
    builder.categories |= id_by_species

    if file.suffix.lower() == ".csv":
        from mmfish.io.labels.prediction_table import read_table_records

        records = read_table_records(file, metadata)
    elif not isinstance(records := read_json(file), list):
        raise MmfishError(f"{file} is not a list of predictions.")
    for record in records:
        # This bbox is only the extent of the keypoints, and must follow them if they are corrected.
        if isinstance(record, dict) and record.get("keypoints") and "segmentation" not in record:
            record.pop("bbox", None)

    find_image = cache(partial(_find_image, directories=[*file.absolute().parents, Path.cwd()]))
    images = {
        str(image.id): ImageRecord(
            file,
            find_image(image.path),
            size=parse_image_size(image.width, image.height),
            id=image.id,
            video_index=image.frame,
            seconds=image.time_s,
        )
        for image in metadata.images
    }
    builder.images += images.values()
    categories = {str(id_): (name, names) for name, id_ in id_by_species.items()}
    coco.read_annotations(records, images, categories, file, builder)


def _find_image(name: str, directories: list[Path]) -> str:
    """Resolve a path that is relative to the unknown working directory of `predict`."""
    candidates = (directory / name for directory in directories)
    # Unlike Path.is_file, os.path.isfile does not raise for a name that is too long.
    return str(next(filter(os.path.isfile, candidates), name))
