"""OUT.resume: an append-only journal of finished frames, from which a killed run resumes.

The first line is the job as JSON. Each record is a line of JSON followed by its arrays' bytes.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.atomic import translate_disk_errors
from mmfish.io.jobs import match_job
from mmfish.serialization import encode_json
from mmfish.structures import Fish, Problem

if TYPE_CHECKING:
    from mmfish.io.media.decoded_frame import DecodedFrame

FORMAT_VERSION = 2
_MAX_JOB_BYTES = 2**24
_FORMAT_1_ARRAYS = (
    *("keypoints", "visibility", "boxes", "rotated_boxes", "headings", "scores", "categories"),
    "features",
)


@dataclass
class JournalEntry:
    """A finished frame. The fields that `DecodedFrame` also has mean the same."""

    path: Path
    id: int
    index: int
    seconds: float | None
    size: tuple[int, int]
    fish: Fish
    features: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))  # (N, D) appearance
    video_index: int | None = None
    cursor: tuple[int, int, int] = (0, 0, 0)
    data: Any = None  # the command's own results for the frame, as JSON types

    @classmethod
    def from_frame(cls, frame: DecodedFrame, fish: Fish, **results: Any) -> JournalEntry:
        """Create an entry for `frame`. `results` are `features` and `data`."""
        position = frame.path, frame.id, frame.index, frame.seconds, frame.size
        return cls(*position, fish, video_index=frame.video_index, cursor=frame.cursor, **results)


JournalItem = JournalEntry | Problem


class Journal:
    """Stores and replays the frames of one job.

    Args:
        path: The journal file, which is created with the first record.
        job: The inputs and settings that determine the entries.
        restart: Discard any unfinished run.
        overwrite: Discard an unfinished run of another job, instead of raising MmfishError.
    """

    def __init__(
        self, path: Path, job: dict[str, Any], restart: bool = False, *, overwrite: bool = False
    ) -> None:
        self.path = path
        self._header = encode_json({"format_version": FORMAT_VERSION, **job}) + b"\n"
        self._offset = 0  # the end of the last valid record
        stored_job = None if restart else read_job(path)
        if stored_job is not None and match_job(stored_job, job, path, overwrite=overwrite):
            with path.open("rb") as file:
                self._offset = len(file.readline())

    @property
    def is_resumed(self) -> bool:
        return self._offset > 0

    def replay_items(self) -> Iterator[JournalItem]:
        """Yield the stored items, up to the first truncated or corrupt record."""
        if not self.is_resumed:
            return
        with self.path.open("rb") as file:
            file.seek(self._offset)
            while (line := file.readline()).endswith(b"\n"):
                try:
                    record = json.loads(line)
                    content = file.read(record["bytes"])
                    if zlib.crc32(content) != record["checksum"]:
                        return
                    item = _decode_item(record, content)
                except (KeyError, TypeError, ValueError):
                    return
                self._offset = file.tell()
                yield item

    def record_items(self, items: Iterable[JournalItem]) -> Iterator[JournalItem]:
        """Append `items` after those of `replay_items`, and yield each as a replay would."""
        for item in items:
            record, content = _encode_item(item)
            record |= {"bytes": len(content), "checksum": zlib.crc32(content)}
            # The standard library keeps NaN, and the surrogates of a name that is not UTF-8.
            line = json.dumps(record, default=lambda value: value.tolist())
            header = b"" if self._offset else self._header
            with translate_disk_errors(self.path), self.path.open("ab") as file:
                if file.tell() != self._offset:
                    file.truncate(self._offset)
                self._offset += file.write(b"%b%b\n%b" % (header, line.encode(), content))
            yield _decode_item(json.loads(line), content)

    def resume_job(
        self, process: Callable[[JournalEntry | None], Iterable[JournalItem]]
    ) -> Iterator[JournalItem]:
        """Yield the stored items, then record and yield those of `process(last_entry)`.

        The problems after the last entry are discarded, because `process` encounters them again.
        """
        last_entry, offset = None, self._offset
        pending: list[JournalItem] = []
        for item in self.replay_items():
            pending.append(item)
            if isinstance(item, JournalEntry):
                last_entry, offset = item, self._offset
                yield from pending
                pending.clear()
        self._offset = offset
        yield from self.record_items(process(last_entry))

    def remove_file(self) -> None:
        self.path.unlink(missing_ok=True)


def read_job(path: Path) -> dict[str, Any] | None:
    """Return the job of a journal: None if there is no journal, and empty if it is another file."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        line = file.readline(_MAX_JOB_BYTES)
    if not line or (line.startswith(b'{"format_version"') and not line.endswith(b"\n")):
        return None  # the first write failed
    with suppress(ValueError):
        job = json.loads(line)
        if isinstance(job, dict) and isinstance(job.get("format_version"), int):
            if job.pop("format_version") > FORMAT_VERSION:
                raise MmfishError(f"{path} is from a newer mmfish. Upgrade to resume that run.")
            return job
    return {}


def _encode_item(item: JournalItem) -> tuple[dict[str, Any], bytes]:
    if isinstance(item, Problem):
        return {"problem": item, "kind": item.kind, "path": item.path and str(item.path)}, b""
    arrays = {**vars(item.fish), "features": item.features}
    outlines = arrays.pop("outlines")
    polygons = [polygon for outline in outlines for polygon in outline or ()]
    arrays["vertices"] = np.concatenate([np.empty((0, 2), np.float32), *polygons])
    record = {
        "path": str(item.path),
        "frame": [item.id, item.index, item.seconds],
        "size": item.size,
        "video_index": item.video_index,
        "cursor": item.cursor,
        "data": item.data,
        "vertex_counts": [[len(polygon) for polygon in outline or ()] for outline in outlines],
        "arrays": [(name, array.dtype.str, array.shape) for name, array in arrays.items()],
    }
    return record, b"".join(array.tobytes() for array in arrays.values())


def _decode_item(record: dict[str, Any], content: bytes) -> JournalItem:
    if "problem" in record:
        path = Path(record["path"]) if record.get("path") else None
        return Problem(record["problem"], record.get("kind", "bad_record"), path)
    layout = record.get("arrays") or [
        (name, "<f4", shape) for name, shape in zip(_FORMAT_1_ARRAYS, record["shapes"], strict=True)
    ]
    arrays: dict[str, Any] = {}
    offset = 0
    for name, dtype, shape in layout:
        arrays[name] = np.frombuffer(content, dtype, int(np.prod(shape)), offset).reshape(shape)
        offset += arrays[name].nbytes
    features, vertices = arrays.pop("features"), arrays.pop("vertices", np.empty((0, 2))).copy()
    fish = Fish.create(**arrays)
    for row, vertex_counts in enumerate(record.get("vertex_counts", ())):
        if vertex_counts:
            *fish.outlines[row], vertices = np.split(vertices, np.cumsum(vertex_counts))
    (id_, index, seconds), (width, height) = record["frame"], record["size"]
    return JournalEntry(
        *(Path(record["path"]), id_, index, seconds, (width, height), fish, features),
        video_index=record.get("video_index"),
        cursor=tuple(record.get("cursor", (0, 0, 0))),
        data=record.get("data"),
    )
