"""Builds a LabelSet from the records of any format, by one set of rules."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np

from mmfish.errors import MmfishError
from mmfish.geometry.corners import fit_rotated_box, rotated_to_corners
from mmfish.io.files import VIDEO_SUFFIXES, make_natural_sort_key
from mmfish.io.labels.locate import (
    ImageFinder,
    describe_unresolved_image,
    find_image_directory,
    index_images_by_stem,
    normalize_name,
    to_posix_path,
)
from mmfish.io.labels.records import (
    INVALID_RECORD_ERRORS,
    MAX_COORDINATE,
    MAX_KEYPOINTS,
    FishRecord,
    ImageRecord,
    describe_error,
    is_ignored_label,
)
from mmfish.io.media.frames import read_frame, to_square_pixels
from mmfish.io.media.images import read_image_size
from mmfish.structures import (
    HIDDEN,
    UNKNOWN_SPECIES,
    UNLABELED,
    VISIBLE,
    Fish,
    Frame,
    LabelSet,
    Problem,
    Skeleton,
)

MAX_POINTS_IN_SET = 200_000_000  # bounds the keypoint array at 4.8 GB
_RECTANGLE_TOLERANCE = 0.02  # pixels; above the rounding of corners saved with two decimals


class LabelBuilder:
    """Collects the records of one split. A reader adds each record or reports why it did not.

    Args:
        source: The file or directory that is read.
        require_images: Whether frames whose image is missing or unreadable are dropped.
        include_predictions: Whether to read predictions from a file that has labels too.
    """

    def __init__(self, source: Path, require_images: bool, include_predictions: bool) -> None:
        self.source = source
        self.require_images = require_images
        self.images: list[ImageRecord] = []
        self.problems: list[Problem] = []
        self.description = ""
        self.point_names: dict[str, int] = {}  # in the order that the files declare
        self.edges: list[tuple[str, str]] = []
        self.pairs: list[tuple[str, str]] = []
        self.categories: dict[str, int | None] = {}  # with the ids that the files give
        self.include_predictions = include_predictions
        self.point_shift = 0.0  # 0.5 for formats whose pixel centers are integers

    def declare_points(self, names: Iterable[str]) -> None:
        """Append the keypoint names that are new to the skeleton."""
        for name in names:
            self.point_names.setdefault(name, len(self.point_names))
            if len(self.point_names) > MAX_KEYPOINTS:
                raise MmfishError(f"{self.source} names more than {MAX_KEYPOINTS} keypoints.")

    def declare_flip_indices(self, names: Sequence[str], flip_indices: object, file: Path) -> None:
        """Validate `flip_idx`, the index of each keypoint after a flip, and add its flip pairs."""
        indices = range(len(names))
        if not isinstance(flip_indices, list) or any(i not in flip_indices for i in indices):
            raise MmfishError(f"{file}: flip_idx must list the points 0 to {len(names) - 1}.")
        if len(flip_indices) != len(names):
            raise MmfishError(
                f"{file}: flip_idx has {len(flip_indices)} entries for {len(names)} points."
            )
        for index, flipped in enumerate(map(int, flip_indices)):
            if flip_indices[flipped] != index:
                raise MmfishError(
                    f"{file}: flip_idx does not undo itself. It maps point {index} to "
                    f"{flipped}, but {flipped} to {flip_indices[flipped]}."
                )
            if index < flipped:
                self.pairs.append((names[index], names[flipped]))

    def report_problem(
        self, location: object, cause: str, kind: str = "bad_record", path: Path | None = None
    ) -> None:
        """Record a Problem. `path` defaults to `location` if that is a path."""
        if path is None and isinstance(location, Path):
            path = location
        self.problems.append(Problem(f"{location}: {cause}.", kind, path))

    def report_unlabeled(self, location: object, reason: str, path: Path | None = None) -> None:
        """Record an image that was never labeled. It is not a negative, so do not add it."""
        self.report_problem(location, f"skipped, {reason}", "unlabeled_image", path)

    def report_images_without_file(self, files: Sequence[Path], images: list[ImageRecord]) -> None:
        """For a directory with a label file per image, report the images that have none."""
        if not self.source.is_dir():
            return
        stems = {normalize_name(Path(to_posix_path(str(image.image))).stem) for image in images}
        for directory in sorted({file.parent for file in files}):
            # A label file that is not among `files` is in another split.
            labeled = {normalize_name(f.stem) for f in directory.glob(f"*{files[0].suffix}")}
            for stem, path in index_images_by_stem(find_image_directory(directory)).items():
                if stem not in stems and stem not in labeled:
                    self.report_unlabeled(path, "it has no label file")

    @contextmanager
    def skip_invalid_record(
        self, location: object, image: ImageRecord | None = None
    ) -> Iterator[None]:
        """Report an invalid record that raises in the block, and continue after the block.

        If the record is a fish of `image`, that image cannot become a negative.
        """
        try:
            yield
            return
        except MmfishError as error:
            self.problems.append(Problem(str(error)))
        except INVALID_RECORD_ERRORS as error:
            path = image.label_file if image else None
            self.report_problem(location, f"skipped, {describe_error(error)}", path=path)
        if image:
            image.has_skipped_fish = True

    def build_label_set(self) -> LabelSet:
        """Resolve the images and convert the records. Raises MmfishError if none is usable."""
        images = self._resolve_images()
        records = [record for image in images for record in image.fish]
        if not images or (self.problems and not records and not images[0].mask_path):
            message = " ".join([f"{self.source} has no usable labels.", *self.problems[:1]])
            if len(self.problems) > 1:
                message += f" ({len(self.problems) - 1} more problems)"
            raise MmfishError(message)
        used = {name for names in {record.point_names for record in records} for name in names}
        # Sorted if no file declares an order, so that train and val agree on one.
        self.declare_points(sorted(used, key=make_natural_sort_key))
        categories = self._collect_categories(records)
        fish = self._build_fish(records, {name: index for index, name in enumerate(categories)})
        ids = _assign_unique_ids([image.id for image in images])
        ends = np.cumsum([len(image.fish) for image in images]).tolist()
        frames = [
            Frame(
                image.image,  # type: ignore[arg-type]
                *image.size,
                fish[end - len(image.fish) : end],
                image_id,
                image.video_index,
                image.mask_path,
                image.mm_per_px,
                image.seconds,
            )
            for image, image_id, end in zip(images, ids, ends, strict=True)
        ]
        edges, pairs = self._index_links(self.edges), self._index_links(self.pairs)
        return LabelSet(
            self.source,
            Skeleton(tuple(self.point_names), edges, pairs),
            [frame if frame.video_index is None else to_square_pixels(frame) for frame in frames],
            tuple(categories),
            tuple(_assign_unique_ids(list(categories.values()))),
            self.problems,
            description=self.description,
        )

    def _collect_categories(self, records: list[FishRecord]) -> dict[str, int | None]:
        """The declared species, then the others by name. An ignored region is not a species."""
        for name in sorted({record.category for record in records}, key=make_natural_sort_key):
            self.categories.setdefault(name, None)
        species = {name: id_ for name, id_ in self.categories.items() if not is_ignored_label(name)}
        return species or {UNKNOWN_SPECIES: 1}

    def _resolve_images(self) -> list[ImageRecord]:
        """The images with their paths and sizes, each once."""
        names = defaultdict(list)
        for image in self.images:
            if isinstance(image.image, str):
                names[image.label_file].append(image.image)
        finders = {parent: ImageFinder(parent) for parent in {file.parent for file in names}}
        matches = {file: finders[file.parent].find_images(names[file], file.stem) for file in names}
        resolved: list[ImageRecord] = []
        first_records: dict[tuple[str, int | None], ImageRecord] = {}
        for image in self.images:
            name = image.image
            if image.has_skipped_fish and not image.fish:
                self.report_unlabeled(f"{image.label_file}, {name}", "none of its fish is usable")
                continue
            paths = matches[image.label_file][name] if isinstance(name, str) else [name]
            if not self._resolve_image(image, paths) and self.require_images:
                continue
            first = first_records.setdefault((str(image.image), image.video_index), image)
            if first.label_file is not image.label_file and first.label_file != image.label_file:
                raise MmfishError(
                    f"Both {first.label_file} and {image.label_file} label {image.image}. "
                    "Name the one to read."
                )
            if first is image or first.id != image.id:
                resolved.append(image)
            else:
                first.fish += image.fish
        return resolved

    def _resolve_image(self, image: ImageRecord, paths: list[Path]) -> bool:
        """Set the path and size of `image`. Returns False after reporting that it is unusable."""
        if len(paths) != 1 and image.has_embedded_copy:
            paths, image.video_index = [image.label_file], 0
        if len(paths) != 1:
            where = f"{image.label_file}, {image.image}"
            image.image = image.label_file.parent / to_posix_path(str(image.image))
            self.report_problem(
                where, describe_unresolved_image(paths), "missing_image", image.image
            )
            return False
        [path] = paths
        image.image = path
        try:
            if not image.size[0]:
                image.size = _read_size(path, image.video_index)
        except MmfishError as error:
            self.problems.append(Problem(str(error), "unreadable_image", path))
            return False
        return True

    def _build_fish(self, records: list[FishRecord], species_indices: dict[str, int]) -> Fish:
        points = self._build_points(records)
        rotated = np.full((len(records), 5), math.nan)
        outlines = [record.outline for record in records]
        if rows := [row for row, record in enumerate(records) if record.corners is not None]:
            corners = np.array([records[row].corners for row in rows])
            rotated[rows] = [fit_rotated_box(quad) for quad in corners]
            offsets = corners[:, :, None] - rotated_to_corners(rotated[rows])[:, None]
            residuals = np.linalg.norm(offsets, axis=-1).min(axis=2).max(axis=1)
            # Four clicked corners are seldom a rectangle. The outline keeps them unchanged.
            for row, quad, residual in zip(rows, corners, residuals, strict=True):
                if residual > _RECTANGLE_TOLERANCE and outlines[row] is None:
                    outlines[row] = [quad]
        return Fish.create(
            points[..., :2],
            visibility=points[..., 2],
            boxes=[record.box or (math.nan,) * 4 for record in records],
            rotated_boxes=rotated,
            areas=[record.area for record in records],
            outlines=outlines,
            scores=[record.score for record in records],
            categories=[species_indices.get(record.category, 0) for record in records],
            track_ids=_assign_track_ids([record.track for record in records]),
            crowd=[record.crowd or record.category not in species_indices for record in records],
        )

    def _build_points(self, records: list[FishRecord]) -> np.ndarray:
        """(N, K, 3) in the order of `point_names`."""
        if len(records) * len(self.point_names) > MAX_POINTS_IN_SET:
            raise MmfishError(f"{self.source} has more than {MAX_POINTS_IN_SET:,} keypoints.")
        points = np.zeros((len(records), len(self.point_names), 3))
        rows_by_names = defaultdict(list)
        for row, record in enumerate(records):
            if record.point_names:
                rows_by_names[record.point_names].append(row)
        for names, rows in rows_by_names.items():
            columns = [self.point_names[name] for name in names]
            block = np.array([records[row].points for row in rows])
            if block.shape == points.shape and columns == sorted(columns):
                points = block
            else:
                points[np.ix_(rows, columns)] = block
        x, y, flag = np.moveaxis(points, -1, 0)
        # Tools that need a number for an unlabeled point write (0, 0) or (-1, -1).
        is_placeholder = (x == y) & ((x == 0) | (x == -1))
        is_labeled = (flag > 0) & ~is_placeholder & (abs(x) + abs(y) < MAX_COORDINATE)
        points[..., 2] = np.where(is_labeled, np.where(flag == 1, HIDDEN, VISIBLE), UNLABELED)
        points[..., :2] += self.point_shift
        return points

    def _index_links(self, links: list[tuple[str, str]]) -> tuple[tuple[int, int], ...]:
        index = self.point_names
        known = ((index[a], index[b]) for a, b in links if a in index and b in index and a != b)
        return tuple(dict.fromkeys(known))


def _read_size(path: Path, video_index: int | None) -> tuple[int, int]:
    if video_index is None:
        return read_image_size(path)
    if path.suffix.lower() in VIDEO_SUFFIXES:
        from mmfish.io.media.video import read_video_geometry

        return read_video_geometry(path).stored_size  # which labeling tools display
    height, width, _ = read_frame(Frame(path, 0, 0, Fish.create_empty(0), 0, video_index)).shape
    return width, height


def _assign_unique_ids(ids: Sequence[int | None]) -> list[int]:
    """Keep each id at its first use. Missing and repeated ids continue from the highest."""
    new_ids = count(max((id_ for id_ in ids if id_ is not None), default=0) + 1)
    first_rows = {id_: row for row, id_ in reversed(list(enumerate(ids)))}
    return [
        id_ if id_ is not None and first_rows[id_] == row else next(new_ids)
        for row, id_ in enumerate(ids)
    ]


def _assign_track_ids(tracks: list[object]) -> list[int]:
    """The number that ends each track name, or its rank among the names if numbers collide."""
    names = sorted(set(tracks) - {None, -1}, key=lambda track: make_natural_sort_key(str(track)))
    numbers = [re.search(r"(?<!\d)\d{1,18}$", str(track)) for track in names]
    ids = {track: int(number[0]) for track, number in zip(names, numbers, strict=True) if number}
    if len(set(ids.values())) < len(names):
        ids = {track: rank for rank, track in enumerate(names)}
    return [ids.get(track, -1) for track in tracks]
