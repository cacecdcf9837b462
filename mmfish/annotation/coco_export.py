"""Exports the accepted and corrected frames as a COCO file."""

from __future__ import annotations

import hashlib
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path

import msgspec

from mmfish.io.atomic import write_atomically
from mmfish.io.files import escape_invalid_utf8, format_relative_path, resolve_parent
from mmfish.io.labels.coco import to_document
from mmfish.io.labels.review_names import has_geometry
from mmfish.io.labels.reviewed import apply_decision
from mmfish.io.media.frames import read_frame
from mmfish.io.media.images import write_image
from mmfish.serialization import encode_json
from mmfish.structures import Frame, LabelSet

_EncodedFrame = tuple[bytes, bytes, bytes]  # the JSON of a decision, its image and its annotations


class CocoExport:
    """Caches the JSON of each frame, so that an action encodes only the frame that it changed."""

    def __init__(self, review_directory: Path) -> None:
        self.path = review_directory / "reviewed.json"
        self._cache: dict[str, _EncodedFrame] = {}
        self._landmarks: tuple[str, ...] = ()  # the names that `_cache` was encoded with
        self._species_ids: set[tuple[str, int]] = set()
        self._annotation_ids = count(1)

    def ensure_image_file(self, frame: Frame) -> Path:
        """Return an image path for COCO. A video frame or a non-UTF-8 path is copied to a PNG."""
        source = resolve_parent(frame.path)
        if frame.video_index is None and escape_invalid_utf8(source) == str(source):
            return source
        source_id = hashlib.sha256(b"%d %b" % (source.stat().st_size, bytes(source))).hexdigest()
        stem = re.sub(r"\W", "_", source.stem)[:50]
        name = f"{stem}_frame{frame.video_index or 0:06d}.png"
        copy = self.path.parent.resolve() / "frames" / source_id[:8] / name
        if not copy.exists():
            write_image(copy, read_frame(frame))
        return copy

    def write_frames(
        self,
        decisions: Mapping[str, bytes],
        frames: Mapping[str, Frame],
        label_names: LabelSet,
        displayed_names: LabelSet,
    ) -> None:
        """Replace the file with the encoded `decisions`, or delete it if there are none."""
        species_ids = set(zip(label_names.categories, label_names.category_ids, strict=True))
        is_valid = (
            label_names.skeleton.names == self._landmarks and species_ids >= self._species_ids
        )
        cache, self._cache = self._cache if is_valid else {}, {}
        self._landmarks, self._species_ids = label_names.skeleton.names, species_ids
        for key, decision in decisions.items():
            if key in cache and cache[key][0] is decision:
                self._cache[key] = cache[key]
            else:
                self._cache[key] = self._encode_frame(frames[key], decision, label_names)
                time.sleep(0)  # releases the interpreter lock to a waiting action
        if not self._cache:
            self.path.unlink(missing_ok=True)
            return
        header = to_document(displayed_names, [])
        with write_atomically(self.path) as temporary_path, temporary_path.open("wb") as file:
            file.write(encode_json({key: header[key] for key in ("info", "categories")})[:-1])
            for name, index in ((b"images", 1), (b"annotations", 2)):
                parts = filter(None, (encoded[index] for encoded in self._cache.values()))
                file.write(b',"%b":[%b' % (name, next(parts, b"")))
                file.writelines(b"," + part for part in parts)
                file.write(b"]")
            file.write(b"}")

    def _encode_frame(self, frame: Frame, decision: bytes, label_names: LabelSet) -> _EncodedFrame:
        name = format_relative_path(self.ensure_image_file(frame), self.path.parent.resolve())
        frame = apply_decision(frame, msgspec.json.decode(decision), label_names)
        frame.fish = frame.fish[has_geometry(frame.fish)]
        labels = replace(label_names, frames=[frame])
        document = to_document(labels, [name])
        entries = [entry | {"id": next(self._annotation_ids)} for entry in document["annotations"]]
        return decision, encode_json(document["images"][0]), encode_json(entries)[1:-1]
