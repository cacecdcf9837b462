"""The frames of a command's inputs: images, TIFF stacks, videos, directories and label files."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mmfish.errors import MmfishError
from mmfish.io.files import VIDEO_SUFFIXES, get_file_version, to_path_list
from mmfish.io.media.decoded_frame import DecodedFrame, FrameCursor
from mmfish.io.media.frames import list_image_frames
from mmfish.io.media.listing import MEDIA_SUFFIXES, list_media_files
from mmfish.io.media.sequences import FrameList, FrameSequence, VideoSequence
from mmfish.structures import Frame, Problem

logger = logging.getLogger(__name__)


class FrameSource:
    """Several inputs as one stream of frames with unique ids.

    Args:
        inputs: Files and directories. One that does not exist raises MmfishError here, before any
            frame is decoded.
    """

    def __init__(self, inputs: str | Path | Sequence[str | Path]) -> None:
        self.files = [file for path in to_path_list(inputs) for file in list_media_files(path)]
        self._label_frames: dict[Path, list[Frame]] = {}

    def open_file(self, path: Path) -> VideoSequence | FrameList:
        """Return the frames of one of `files` for random access. Nothing is decoded."""
        if path.suffix.lower() in VIDEO_SUFFIXES:
            return VideoSequence(path)
        if path.suffix.lower() in MEDIA_SUFFIXES:
            return FrameList(path, list_image_frames(path))
        if path not in self._label_frames:
            self._label_frames[path] = _read_label_frames(path)
        return FrameList(path, self._label_frames[path])

    def has_frames(self, count: int) -> bool:
        """Return whether there are about `count` frames or more. A TIFF stack counts as one."""
        for path in self.files:
            with suppress(MmfishError):  # `iter_frames` reports it
                if path.suffix.lower() in VIDEO_SUFFIXES:
                    from mmfish.io.media.video import estimate_frame_count

                    count -= estimate_frame_count(path)
                elif path.suffix.lower() in MEDIA_SUFFIXES:
                    count -= 1
                else:
                    self.open_file(path)
                    count -= len(self._label_frames[path])
            if count <= 0:
                return True
        return False

    def compute_signature(self) -> str:
        """Hash the path, size and modification time of each file, and of each labeled image."""
        paths = list(self.files)
        for path in self.files:
            if path.suffix.lower() not in MEDIA_SUFFIXES:
                try:
                    self.open_file(path)
                except MmfishError:
                    continue  # `iter_frames` reports it
                paths += dict.fromkeys(frame.path for frame in self._label_frames[path])
        digest = hashlib.sha256()
        for path in paths:
            digest.update(ascii((str(path.absolute()), get_file_version(path))).encode())
        return digest.hexdigest()

    def iter_frames(
        self, after: FrameCursor | None = None, halvings: int = 0
    ) -> Iterator[DecodedFrame | Problem]:
        """Decode one frame at a time, and yield a Problem for whatever cannot be read.

        Args:
            after: Continue behind the frame with this `cursor`, with the same ids and without
                decoding the earlier frames.
            halvings: How many times the pixels may be halved, where that makes decoding faster.
        """
        first_file, last_index, last_id = after or (0, None, 0)
        for file_index, path in enumerate(self.files[first_file:], first_file):
            base_id = id_offset = last_id
            try:
                sequence = self.open_file(path)
                if isinstance(sequence, FrameList):  # an unreadable image still uses its id
                    ids = [frame.id for frame in sequence.frames]
                    id_offset = max(base_id + 1 - min(ids), 0) if base_id else 0
                    last_id = max(ids) + id_offset
                elif last_index is not None:
                    last_id += last_index + 1
                for item in sequence.iter_frames(last_index, halvings):
                    if isinstance(item, DecodedFrame):
                        item.id += id_offset
                        item.cursor = file_index, item.index, base_id
                        last_id = max(last_id, item.id)
                    yield item
            except MmfishError as error:
                yield Problem(str(error), "unreadable_input", path)
            last_index = None


def open_sequence(path: str | Path) -> FrameSequence:
    """Open one clip: a video, a TIFF stack, a directory of images, or a label file's frames."""
    path = Path(path)
    files = list_media_files(path)
    videos = [file for file in files if file.suffix.lower() in VIDEO_SUFFIXES]
    if videos and path.is_dir():
        raise MmfishError(f"{path} holds videos. Track one at a time, such as {videos[0]}.")
    if videos:
        return VideoSequence(path)
    if not path.is_dir() and path.suffix.lower() not in MEDIA_SUFFIXES:
        return FrameList.from_single_clip(path, _read_label_frames(path, include_predictions=True))
    frames = (frame for file in files for frame in list_image_frames(file))
    numbered = [replace(frame, id=frame_id) for frame_id, frame in enumerate(frames, 1)]
    return FrameList.from_single_clip(path, numbered)


def _read_label_frames(path: Path, include_predictions: bool = False) -> list[Frame]:
    from mmfish.io.labels import read_labels

    labels = read_labels(path, require_images=False, include_predictions=include_predictions)
    # A missing image is reported when its frame is read.
    if problems := [p for p in labels.problems if p.kind != "missing_image"]:
        logger.warning("%s has %d problem(s). The first: %s", path, len(problems), problems[0])
    return labels.frames
