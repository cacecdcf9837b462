"""DeepLabCut's CollectedData tables, for one animal or several."""

from __future__ import annotations

import csv
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.labels.builder import LabelBuilder
from mmfish.io.labels.records import FishRecord, ImageRecord, append_visibility
from mmfish.io.tables import escape_formula, has_decimal_commas, parse_number, read_table
from mmfish.io.text import read_yaml
from mmfish.structures import Fish, LabelSet

_PIXEL_CENTER = 0.5  # DeepLabCut puts pixel centers on integer coordinates
_UNIQUE_PARTS_INDIVIDUAL = "single"  # DeepLabCut's owner of the points that are on no animal
_MAX_HEADER_ROWS = 30  # the header has up to 4 rows; a spreadsheet may add title rows
_SCORER = "mmfish"


def read_records(files: Sequence[Path], builder: LabelBuilder) -> None:
    """Read CSV or HDF5 tables, with the skeleton of the project's config.yaml."""
    builder.point_shift = _PIXEL_CENTER
    parents = files[0].absolute().parents[:3]  # PROJECT/labeled-data/VIDEO
    config_file = next(filter(Path.is_file, (parent / "config.yaml" for parent in parents)), None)
    has_identities = True
    if config_file:
        with builder.skip_invalid_record(config_file):
            config = read_yaml(config_file)
            if not isinstance(config, dict):
                raise ValueError("it is not a DeepLabCut config")
            has_identities = config.get("identity") is not False
            edges = config.get("skeleton") or []
            if not isinstance(edges, list) or not all(isinstance(edge, list) for edge in edges):
                raise ValueError("its skeleton is not a list of pairs of body parts")
            builder.edges += [(str(start), str(end)) for start, end in edges]
    for file in files:
        _read_table_records(file, has_identities, builder)


def _read_table_records(file: Path, has_identities: bool, builder: LabelBuilder) -> None:
    rows = _read_hdf_rows(file) if file.suffix.lower() in (".h5", ".hdf5") else read_table(file)
    titles = [next(filter(None, row)).casefold() for row in rows[:_MAX_HEADER_ROWS]]
    if "coords" not in titles or "bodyparts" not in titles:
        raise MmfishError(f"{file} lacks DeepLabCut's header rows, bodyparts and coords.")
    header_count = titles.index("coords") + 1
    header = {title: rows[titles.index(title)] for title in titles[:header_count]}
    body = rows[header_count:]
    axes = [cell.casefold() for cell in header["coords"]]
    if "likelihood" in axes:
        raise MmfishError(f"{file} holds a model's predictions. Labels are in CollectedData files.")
    columns = _index_columns(header, axes, file)
    if unique_parts := columns.pop(_UNIQUE_PARTS_INDIVIDUAL, None):
        cause = f"the points {', '.join(unique_parts)} are left out, since they are on no animal"
        builder.report_problem(file, cause, path=file)
    builder.declare_points(name for parts in columns.values() for name in parts)
    path_width = min(axes.index("x"), axes.index("y"))
    try:
        decimal_commas = has_decimal_commas([cell for row in body for cell in row[path_width:]])
    except ValueError as error:
        raise MmfishError(f"{file}: {error}. Save the numbers with decimal points.") from error
    individuals = [
        (name if has_identities and name else None, tuple(parts), np.array(list(parts.values())))
        for name, parts in columns.items()
    ]
    for row in body:
        image = ImageRecord(file, "/".join(filter(None, row[:path_width])))
        location = f"{file}, {image.image}"
        with builder.skip_invalid_record(location):
            row += [""] * (len(axes) - len(row))
            if any(row[len(axes) :]):
                raise ValueError("its row has more cells than the header")
            cells = [
                cell if axis in ("x", "y") else "" for cell, axis in zip(row, axes, strict=False)
            ]
            values = np.array(_parse_cells(cells, decimal_commas))
            is_present = np.isfinite(values)
            image.fish = [
                FishRecord("fish", names, append_visibility(values[indices]), track=track)
                for track, names, indices in individuals
                if is_present[indices].any()
            ]
            if image.fish:
                builder.images.append(image)
            else:  # DeepLabCut lists every extracted frame, labeled or not
                builder.report_unlabeled(location, "its row has no keypoints", file)


def _read_hdf_rows(file: Path) -> list[list[str]]:
    """Return the rows that the CSV version of a pandas HDF5 file in "fixed" format would have.

    pandas.read_hdf is not used because it unpickles, which would run code from the file.
    """

    def read_axis(group: Any, name: str) -> list[list[str]]:
        """Return the labels of each level of an index."""
        if name in group:
            return [np.char.decode(group[name][()]).tolist()]
        return [
            np.char.decode(group[f"{name}_level{i}"][()])[group[f"{name}_label{i}"][()]].tolist()
            for i in range(group.attrs[f"{name}_nlevels"])
        ]

    try:
        import h5py

        with h5py.File(file) as store:
            [group] = store.values()
            columns, paths = read_axis(group, "axis0"), read_axis(group, "axis1")
            titles = [group[f"axis0_level{i}"].attrs["name"].decode() for i in range(len(columns))]
            values: dict[tuple[str, ...], np.ndarray] = {}
            for block in (f"block{index}" for index in range(group.attrs["nblocks"])):
                keys = zip(*read_axis(group, f"{block}_items"), strict=True)
                values.update(zip(keys, group[f"{block}_values"][()].astype(float).T, strict=True))
        table = np.column_stack([values[key] for key in zip(*columns, strict=True)]).tolist()
    except (ImportError, KeyError, OSError, ValueError) as error:
        raise MmfishError(
            f"Cannot read the DeepLabCut table {file} ({error}). Pass the CollectedData CSV file "
            "that DeepLabCut saves beside it."
        ) from error
    header = [[title, *level] for title, level in zip(titles, columns, strict=True)]
    return header + [
        ["/".join(path), *map(str, row)] for *path, row in zip(*paths, table, strict=True)
    ]


def _parse_cells(cells: list[str], decimal_commas: bool) -> list[float]:
    try:
        return [float(cell or "nan") for cell in cells]
    except ValueError:
        return [parse_number(cell, decimal_commas) for cell in cells]


def _index_columns(
    header: dict[str, list[str]], axes: list[str], file: Path
) -> dict[str, dict[str, list[int]]]:
    """Return the x and y column indices by individual and body part."""
    individuals, parts = (
        dict(enumerate(header.get(title, []))) for title in ("individuals", "bodyparts")
    )
    columns: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for axis in "xy":
        for column in (column for column, name in enumerate(axes) if name == axis):
            columns[individuals.get(column, "")][parts.get(column, "")].append(column)
    for individual_columns in columns.values():
        for name, pair in individual_columns.items():
            if [axes[column] for column in pair] != ["x", "y"]:
                raise MmfishError(f"{file}: the point {name!r} needs one x and one y column.")
    if not columns:
        raise MmfishError(f"{file} has no x and y columns.")
    return columns


def write_files(labels: LabelSet, image_names: Sequence[str], target: Path) -> list[str]:
    """Write a project with one CSV table, and return a note for each thing that it loses."""
    names = labels.skeleton.names
    has_identities = all(_has_unique_tracks(frame.fish) for frame in labels.frames)
    frame_ids = [
        frame.fish.track_ids if has_identities else np.arange(len(frame.fish))
        for frame in labels.frames
    ]
    all_ids = np.unique(np.concatenate(frame_ids))
    individuals = [f"fish{id_}" for id_ in all_ids]
    is_multi_animal = has_identities or len(all_ids) > 1
    keys = [(_SCORER, fish, name, axis) for fish in individuals for name in names for axis in "xy"]
    titles = ("scorer", "individuals", "bodyparts", "coords")
    table_path = (target / image_names[0]).with_name(f"CollectedData_{_SCORER}.csv")
    with table_path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        for title, row in zip(titles, zip(*keys, strict=True), strict=True):
            if is_multi_animal or title != "individuals":
                writer.writerow([title, "", "", *map(escape_formula, row)])
        for frame, name, ids in zip(labels.frames, image_names, frame_ids, strict=True):
            points = np.full((len(all_ids), len(names), 2), np.nan)
            points[np.searchsorted(all_ids, ids)] = frame.fish.keypoints - _PIXEL_CENTER
            values = (
                "" if np.isnan(value) else round(value, 4) for value in points.ravel().tolist()
            )
            writer.writerow([*map(escape_formula, name.split("/")), *values])
    _write_config(labels, individuals if is_multi_animal else [], has_identities, target)
    notes = []
    if not has_identities and (labels.concatenate_fish().track_ids >= 0).any():
        notes.append("Tracks are left out: deeplabcut needs a distinct one for every fish.")
    if negative_count := sum(not len(frame.fish) for frame in labels.frames):
        notes.append(
            f"deeplabcut cannot hold images without fish: {negative_count:,} become unlabeled."
        )
    return notes


def _has_unique_tracks(fish: Fish) -> bool:
    return len(set(fish.track_ids) - {-1}) == len(fish)


def _write_config(
    labels: LabelSet, individuals: list[str], has_identities: bool, target: Path
) -> None:
    import yaml

    names = list(labels.skeleton.names)
    config: dict[str, Any] = {
        "Task": "fish",
        "scorer": _SCORER,
        "multianimalproject": bool(individuals),
        "identity": has_identities,
        "video_sets": {"frames.mp4": {}},
        "bodyparts": "MULTI!" if individuals else names,
        "skeleton": [[names[start], names[end]] for start, end in labels.skeleton.edges],
    }
    if individuals:
        config |= {"individuals": individuals, "multianimalbodyparts": names, "uniquebodyparts": []}
    text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
    (target / "config.yaml").write_text(text, encoding="utf-8")
