"""OUT.meta.json: the versioned schema that describes a result of predict, measure or track."""

from __future__ import annotations

import glob
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import field

from mmfish.errors import MmfishError
from mmfish.io.atomic import remove_stale_scratch, write_atomically
from mmfish.io.files import escape_invalid_utf8
from mmfish.io.output_guard import (
    OVERWRITE_HINT,
    Checksums,
    Inputs,
    OutputGuard,
    compute_checksum,
    guard_files,
)
from mmfish.io.text import read_bytes, read_json
from mmfish.serialization import encode_json
from mmfish.structures import Skeleton

FORMAT_VERSION = 2
Command = Literal["predict", "measure", "track"]
_CHECKSUM_KEY = b',"checksum":'  # the last key: the CRC-32 of the bytes before it


class FrameRecord(msgspec.Struct, gc=False):
    """An image or a video frame that was processed."""

    path: str
    id: int | None = None  # the `image_id` of COCO results
    frame: int | None = None  # the index in a video
    time_s: float | None = None
    width: int = 0  # 0 if unknown
    height: int = 0
    fish: int = 0  # the number of fish


class VideoRecord(msgspec.Struct, gc=False):
    """A video of a combined result."""

    site: str
    video: str
    path: str  # as in the `image` column
    result: str = ""  # its own result, relative to the combined one
    frames: int = 0
    tracks: int = 0
    width: int = 0  # of the tracked frames
    height: int = 0
    settings: dict[str, Any] = {}  # those that differ among the videos


class ResultMetadata(msgspec.Struct, kw_only=True):
    """What the rows of a result mean, and how they were produced."""

    command: Command
    format_version: int = FORMAT_VERSION
    complete: bool = True
    source: str = ""  # the sequence that was tracked
    inputs: list[str] = []  # of predict and measure
    skeleton: Skeleton = field(default_factory=Skeleton)
    species: list[str] = []
    category_ids: list[int] = []  # the COCO id of each species
    length_kind: str = ""  # what the length columns measure
    scale: dict[str, Any] | None = None
    min_score: float | None = None
    frames: int = 0  # the number of processed frames
    problems: list[str] = []
    method: str | None = None  # how measure found the ends of a fish
    width: int = 0  # of the tracked frames; 0 if unknown
    height: int = 0
    time_unit: Literal["s", "frame"] | None = None
    live: bool = False  # tracked from a camera
    count: int | None = None  # the known number of fish that track was given
    tracks: int = 0
    settings: dict[str, Any] = {}
    tables: dict[str, str] = {}  # relative paths of track's "rows", "fish" and "group" tables
    files: dict[str, int | None] = {}  # the CRC-32 of each output, by relative path
    # Empty for track. Results of measure in format 1 list only the frames without fish.
    images: list[FrameRecord] = []
    videos: list[VideoRecord] = []  # empty unless the result combines many videos

    def __post_init__(self) -> None:
        skeleton = self.skeleton
        indices = {skeleton.head, skeleton.tail}.union(*skeleton.edges, *skeleton.pairs)
        if not indices <= {None, *range(len(skeleton))}:
            raise ValueError(f"the skeleton has an index outside its {len(skeleton)} keypoints")
        if self.category_ids and len(self.species) != len(self.category_ids):
            raise ValueError("species and category_ids differ in length")


class _MeasureFormat1(msgspec.Struct):
    """The keys that only `measure` wrote in format 1."""

    photos: int
    without_fish: list[str]
    frames_without_fish: list[FrameRecord] = []


def get_metadata_path(result: Path) -> Path:
    return result.with_name(f"{result.name}.meta.json")


def get_length_kind(skeleton: Skeleton) -> str:
    """Return what `length_px` measures in the predictions of a model with `skeleton`."""
    return "head_to_tail_point" if None not in (skeleton.head, skeleton.tail) else "box_length"


def read_metadata(metadata_path: Path) -> ResultMetadata:
    """Read a metadata file of any supported format, and migrate it to the current schema."""
    stored = read_json(metadata_path)
    try:
        stored = msgspec.convert(stored, dict[str, Any])
        version = msgspec.convert(stored.get("format_version", 1), int)
        if version > FORMAT_VERSION:
            raise MmfishError(f"{metadata_path} is from a newer mmfish. Upgrade to read it.")
        if version == 1:
            return _migrate_format_1(stored)
        return msgspec.convert(stored, ResultMetadata)
    except msgspec.ValidationError as error:
        raise MmfishError(f"{metadata_path} is not valid result metadata: {error}.") from error


def _migrate_format_1(stored: dict[str, Any]) -> ResultMetadata:
    """Format 1 had one layout per command, and only that of `track` named its command."""
    stored = {key: value for key, value in stored.items() if value is not None}
    stored["format_version"] = FORMAT_VERSION
    if "command" in stored:
        return msgspec.convert(stored, ResultMetadata)
    if "images" in stored:
        metadata = msgspec.convert(stored | {"command": "predict"}, ResultMetadata)
        metadata.frames = len(metadata.images)
        metadata.length_kind = get_length_kind(metadata.skeleton)
        return metadata
    legacy = msgspec.convert(stored, _MeasureFormat1)
    metadata = msgspec.convert(stored | {"command": "measure"}, ResultMetadata)
    metadata.frames = legacy.photos
    metadata.images = [FrameRecord(path) for path in legacy.without_fish]
    metadata.images += legacy.frames_without_fish
    return metadata


def find_metadata(result: Path) -> ResultMetadata | None:
    """Return the metadata of `result`, or None if it has none.

    A run of `track` with several outputs has one metadata file, beside the first.
    """
    if get_metadata_path(result).is_file():
        return read_metadata(get_metadata_path(result))
    for path in sorted(result.parent.glob("*.meta.json")):
        with path.open("rb") as file:  # another result's list of images can be long
            is_track = b'"command":"track"' in b"".join(file.read(64).split())
        if is_track:
            metadata = read_metadata(path)
            if escape_invalid_utf8(result.name) in {*metadata.tables.values(), *metadata.files}:
                return metadata
    return None


def is_modified(result: Path, metadata: ResultMetadata) -> bool | None:
    """Return whether `result`, a file beside `metadata`, was edited; None without a checksum."""
    checksum = metadata.files.get(escape_invalid_utf8(result.name))
    return None if checksum is None else checksum != compute_checksum(result)


@contextmanager
def guard_result(
    paths: Sequence[str | Path], command: Command, *, inputs: Inputs = (), overwrite: bool = False
) -> Iterator[OutputGuard]:
    """Like `guard_files`, for outputs whose checksums are in the metadata beside the first."""
    result = Path(paths[0])

    def read_checksums() -> Checksums:
        metadata_path = get_metadata_path(result)
        remove_stale_scratch(result.parent, glob.escape(metadata_path.name))
        if not metadata_path.exists():
            return {}
        try:
            metadata = read_metadata(metadata_path)
        except MmfishError as error:
            if overwrite:
                return {}
            raise MmfishError(f"{error} {OVERWRITE_HINT}") from error
        if result.exists() and not overwrite:
            _check_replaceable(result, metadata, command)
        checksums = {name: {checksum} for name, checksum in metadata.files.items()}
        return {escape_invalid_utf8(result.name): set(), **checksums}

    with guard_files(
        paths, inputs=inputs, overwrite=overwrite, read_checksums=read_checksums
    ) as guard:
        yield guard


def _check_replaceable(result: Path, metadata: ResultMetadata, command: Command) -> None:
    # Track's result has further tables, which must stay consistent with its metadata.
    if (command == "track") != (metadata.command == "track"):
        raise MmfishError(f"{result} is a result of `mmfish {metadata.command}`. {OVERWRITE_HINT}")
    metadata_path = get_metadata_path(result)
    content, key, checksum = read_bytes(metadata_path).rpartition(_CHECKSUM_KEY)
    has_checksum = key or b'"checksum"' in checksum  # format 1 has none
    if has_checksum and checksum != b"%d}" % zlib.crc32(content):
        raise MmfishError(f"{metadata_path} was modified after mmfish wrote it. {OVERWRITE_HINT}")


def write_metadata(guard: OutputGuard, metadata: ResultMetadata) -> None:
    """Write `metadata` beside the first output of `guard`, with the checksums of all outputs."""
    metadata.problems[:] = map(_escape_surrogates, metadata.problems)
    with (
        guard.export_checksums() as checksums,
        write_atomically(get_metadata_path(guard.path)) as path,
    ):
        metadata.files = checksums
        content = encode_json(metadata).removesuffix(b"}")
        path.write_bytes(b"%b%b%d}" % (content, _CHECKSUM_KEY, zlib.crc32(content)))


def _escape_surrogates(message: str) -> str:
    """Return `message` itself where possible, so that a Problem keeps its fields."""
    escaped = escape_invalid_utf8(message)
    return message if escaped == message else escaped
