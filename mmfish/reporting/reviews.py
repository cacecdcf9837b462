"""Applies a saved review to the rows of a result of `predict`."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd

from mmfish.io.labels.decisions import encode_fish
from mmfish.io.labels.reading import find_single_source, read_source
from mmfish.io.labels.reviewed import apply_reviews, find_related_reviews, get_review_directory
from mmfish.reporting.reading import tabulate_fish
from mmfish.serialization import encode_json
from mmfish.structures import Frame, LabelSet, Skeleton


def apply_review(
    path: Path, skeleton: Skeleton, frames: pd.DataFrame, rows: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """Replace the rows of corrected frames, and drop discarded frames.

    Args:
        path: The result that `mmfish review` may have been run on.
        skeleton: The keypoints of the result.
        frames: From `tabulate_frames`.
        rows: The rows of `path`.

    Returns:
        The updated `frames` and `rows`, and a note for the report if the review changed any.
    """
    source = find_single_source(path)
    related, primary = find_related_reviews(source), get_review_directory(source)
    if not related and not primary.is_dir():
        return frames, rows, []
    original = read_source(source, require_images=False)
    # `skeleton` indexes the original landmarks.
    reviewed = apply_reviews(original, related, primary, keep_landmarks=True)
    new_names = dict(zip(original.categories, reviewed.categories, strict=False))
    rows = rows.assign(species=rows["species"].map(lambda name: new_names.get(name, name)))
    original_frames = {frame.id: frame for frame in original.frames}
    discarded_ids = original_frames.keys() - {frame.id for frame in reviewed.frames}
    corrected = [
        frame
        for frame in reviewed.frames
        if frame.id not in original_frames
        or (
            np.isnan(frame.fish.scores).all()  # a decision removes the scores
            and _encode_frame(frame, reviewed) != _encode_frame(original_frames[frame.id], original)
        )
    ]
    if not corrected and not discarded_ids:
        return frames, rows, []

    keys = ["image", "frame"]
    is_stale = frames["id"].isin(discarded_ids | {frame.id for frame in corrected})
    matches = rows[keys].merge(frames.loc[is_stale, keys].drop_duplicates(), "left", indicator=True)
    new_frames, new_rows = [], [rows[(matches["_merge"] == "left_only").to_numpy()]]
    image_names = dict(zip(frames["id"], frames["image"], strict=True))
    for frame in corrected:
        fish = frame.fish[~frame.fish.crowd]
        image = image_names[frame.id] if frame.id in original_frames else str(frame.path)
        location = {"image": image, "frame": frame.video_index, "time_s": frame.seconds}
        location = {name: np.nan if value is None else value for name, value in location.items()}
        size = {"width": frame.width, "height": frame.height}
        new_frames.append(location | size | {"count": len(fish)})
        points = np.dstack([fish.keypoints, fish.visibility])
        species = [reviewed.categories[category] for category in fish.categories]
        table = tabulate_fish(fish.rotated_boxes, points, skeleton)
        new_rows.append(table.assign(**location, species=species, fish=table.index + 1))
    note = (
        f"The saved review is applied: it corrects {len(corrected):,} and discards "
        f"{len(discarded_ids):,} of the pictures. Regions marked as too unclear are not counted."
    )
    frames = pd.concat([frames[~is_stale], pd.DataFrame(new_frames)], ignore_index=True)
    return frames, pd.concat(new_rows, ignore_index=True), [note]


def _encode_frame(frame: Frame, labels: LabelSet) -> bytes:
    records = [record | {"score": None} for record in encode_fish(frame.fish, labels)]
    return encode_json(records, sort_keys=True)
