"""Groups a frame source into clips, and selects dissimilar frames to label."""

from __future__ import annotations

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mmfish.errors import MmfishError
from mmfish.geometry.farthest_points import sample_farthest_points
from mmfish.io.files import resolve_parent
from mmfish.io.frame_source import FrameSource
from mmfish.io.media.frames import read_frames
from mmfish.io.media.images import read_image_size
from mmfish.io.media.sequences import VideoSequence
from mmfish.io.media.thumbnails import compute_thumbnails
from mmfish.io.sequences import parse_sequence_name
from mmfish.structures import Frame, Problem, sample_evenly

MIN_CLIP_FRAMES = 8  # for a background model, and for numbered images to be a clip; empirical
_CANDIDATES_PER_FRAME = 3  # frames decoded for each one selected; chosen empirically
_THUMBNAIL_BATCH_SIZE = 160  # frames between progress reports; each batch seeks to a keyframe

FramePosition = tuple[int, int]  # the index of a clip, and of a frame in it


@dataclass
class Clip:
    """A video, or images that may come from one camera."""

    frames: VideoSequence | list[Frame]
    id_offset: int = 0

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> Frame:
        frame = self.frames[index]
        return replace(frame, id=frame.id + self.id_offset)

    @property
    def is_video(self) -> bool:
        return self[0].video_index is not None

    @property
    def name(self) -> Path:
        return self[0].path if self.is_video or len(self) == 1 else self[0].path.parent

    def sample_frames(self, count: int) -> Iterator[np.ndarray]:
        """Yield the readable ones of `count` evenly spaced frames."""
        decoded = read_frames(self[index] for index in sample_evenly(len(self), count))
        return (pixels for pixels in decoded if isinstance(pixels, np.ndarray))

    def read_with_neighbors(
        self, indices: list[int], offsets: Sequence[int]
    ) -> Iterator[tuple[np.ndarray | MmfishError, dict[int, np.ndarray]]]:
        """Yield each frame and its readable neighbors by offset, decoding each frame once.

        Args:
            indices: Ascending frame indices.
            offsets: Positive offsets. Each is negated where it would pass the end of the clip.
        """
        signed_offsets = {
            index: [offset if index + offset < len(self) else -offset for offset in offsets]
            for index in indices
        }
        required = {index + offset for index in indices for offset in (0, *signed_offsets[index])}
        ordered = sorted(index for index in required if index >= 0)
        decoded = zip(ordered, read_frames(self[index] for index in ordered), strict=True)
        cache: dict[int, np.ndarray | MmfishError] = {}
        for index in indices:
            oldest = index - max(offsets, default=0)
            cache = {other: pixels for other, pixels in cache.items() if other >= oldest}
            while max(cache, default=-1) < index + max([0, *signed_offsets[index]]):
                cache.update([next(decoded)])
            neighbors = {
                offset: pixels
                for offset in signed_offsets[index]
                if isinstance(pixels := cache.get(index + offset), np.ndarray)
            }
            yield cache[index], neighbors


class ClipSet:
    """The clips of a frame source. Inputs that cannot be opened are listed in `problems`."""

    def __init__(self, source: FrameSource) -> None:
        self.clips: list[Clip] = []
        self.problems: list[str] = []
        listed_frames: list[Frame] = []
        last_id = 0
        for path in {resolve_parent(path): path for path in source.files}.values():
            try:
                sequence = source.open_file(path)
                if isinstance(sequence, VideoSequence):
                    # Decoding the end shows whether the video is truncated, or has no frames.
                    end = sequence.iter_frames(after=len(sequence) - 1)
                    self.problems += [item for item in end if isinstance(item, Problem)]
                    if len(sequence):
                        self.clips.append(Clip(sequence, last_id))
                    last_id += len(sequence)
                    continue
                id_offset, last_id = last_id, last_id + max(frame.id for frame in sequence.frames)
                for frame in sequence.frames:
                    width, height = (
                        read_image_size(path)
                        if frame.path == path and frame.video_index is None
                        else (frame.width, frame.height)
                    )
                    listed_frames.append(
                        replace(frame, id=frame.id + id_offset, width=width, height=height)
                    )
            except MmfishError as error:
                self.problems.append(Problem(str(error), "unreadable_input", path))
        video_paths = [clip.name for clip in self.clips]
        self.files = sorted(map(resolve_parent, {*video_paths, *(f.path for f in listed_frames)}))
        self.clips += map(Clip, _group_by_camera(listed_frames))
        if not self.clips:
            raise MmfishError(next(iter(self.problems), "Pass a video, an image or a directory."))

    def __len__(self) -> int:
        return sum(map(len, self.clips))

    def __getitem__(self, position: FramePosition) -> Frame:
        return self.clips[position[0]][position[1]]

    def compute_signature(self) -> str:
        """Hash the files and their grouping, on which a stored FramePosition depends."""
        files = [
            (str(path), path.stat().st_size, path.stat().st_mtime_ns)
            for path in self.files
            if path.exists()
        ]
        grouping = [(clip[0].id, len(clip)) for clip in self.clips]
        return hashlib.sha256(repr((files, grouping)).encode()).hexdigest()

    def select_frames(self, count: int, report: Callable[[float], None]) -> list[FramePosition]:
        """Select at most `count` frames by farthest-point sampling of their thumbnails."""
        starts = np.cumsum([0, *map(len, self.clips)])
        numbers = sample_evenly(len(self), _CANDIDATES_PER_FRAME * count)
        clip_indices = (np.searchsorted(starts, numbers, "right") - 1).tolist()
        candidates = [
            (clip_index, number - int(starts[clip_index]))
            for clip_index, number in zip(clip_indices, numbers, strict=True)
        ]
        if len(candidates) <= count:
            return candidates
        batches = []
        for start in range(0, len(candidates), _THUMBNAIL_BATCH_SIZE):
            batch = candidates[start : start + _THUMBNAIL_BATCH_SIZE]
            thumbnails, errors = compute_thumbnails([self[position] for position in batch])
            batches.append(thumbnails.reshape(len(thumbnails), -1).astype(np.float32))
            self.problems += errors.values()
            report(start / len(candidates))
        vectors = np.concatenate(batches)
        vectors -= vectors.mean(axis=1, keepdims=True)
        usable_rows = np.flatnonzero(np.ptp(vectors, axis=1) > 2)  # neither blank nor unreadable
        if not len(usable_rows):
            return candidates[:count]
        selected, _ = sample_farthest_points(vectors[usable_rows], count)
        return sorted(candidates[row] for row in usable_rows[selected])

    def assign_image_names(self, positions: list[FramePosition]) -> list[str]:
        """Return unique output paths, relative to the directory that contains all the inputs."""
        root = os.path.commonpath([path.parent for path in self.files])
        names, used_names = [], set()
        for frame in (self[position] for position in positions):
            name = resolve_parent(frame.path).relative_to(root).with_name(format_image_name(frame))
            while name.as_posix().casefold() in used_names:
                name = name.with_stem(f"{name.stem}_{frame.id}")
            used_names.add(name.as_posix().casefold())
            names.append(name.as_posix())
        return names


def format_image_name(frame: Frame) -> str:
    """Return the file name under which a labeled frame is saved."""
    if frame.video_index is None:
        return frame.path.name
    return f"{frame.path.stem}_frame{frame.video_index:06d}.jpg"


def _group_by_camera(frames: list[Frame]) -> list[list[Frame]]:
    """Group by directory and size, and by video or by name pattern where it has enough images."""
    patterns = [
        parse_sequence_name(frame.path)[0] if frame.video_index is None else frame.path.name
        for frame in frames
    ]
    counts, groups = Counter(patterns), defaultdict(list)
    for frame, pattern in zip(frames, patterns, strict=True):
        is_sequence = counts[pattern] >= MIN_CLIP_FRAMES or frame.video_index is not None
        key = frame.path.parent, frame.width, frame.height, pattern if is_sequence else None
        groups[key].append(frame)
    return list(groups.values())
