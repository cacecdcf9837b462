"""Tracks as a SLEAP predictions file.

sleap-io keeps an object per instance in memory, so it writes everything but the tables of frames,
instances and points. Those are spooled to disk, and appended one block at a time.
"""

from __future__ import annotations

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from mmfish.io.media.frames import read_pixel_scale
from mmfish.io.sleap_files import PIXEL_CENTER, import_sleap_io, save_slp, to_sleap_skeleton
from mmfish.structures import Skeleton
from mmfish.tracking.blocks import BlockWriter, TrackBlock

_PREDICTED_INSTANCE = 1  # SLEAP's instance type
_CHUNK_ROWS = 1024
# An instance takes 24 + 16 K bytes in the spool, and at most 101 + 26 K in the three tables.
_MAX_BYTES_PER_SPOOL_BYTE = 4
_MAX_PADDING_BYTES = 128 * _CHUNK_ROWS  # a partly filled chunk of each table


@contextmanager
def open_sleap_writer(
    path: Path, skeleton: Skeleton, media: Path | list[Path]
) -> Iterator[BlockWriter]:
    """Write a .slp file. Fish without keypoints get one, named "centre".

    Args:
        media: The video file, or the image file of each frame.
    """
    sleap_io = import_sleap_io()
    track_indices: dict[int, int] = {}
    block_count = 0
    pixel_scale = (1, 1) if isinstance(media, list) else read_pixel_scale(media)

    def write_block(block: TrackBlock) -> None:
        nonlocal block_count
        if not len(block.fish):
            return
        points = block.fish.keypoints
        if not len(skeleton):
            points = block.fish.boxes.reshape(-1, 1, 2, 2).mean(axis=2)
        points = points / pixel_scale - PIXEL_CENTER  # SLEAP shows the stored pixels
        frames = np.array([frame.index for frame in block.frames])[block.positions]
        track_ids = block.fish.track_ids.tolist()
        tracks = [track_indices.setdefault(key, len(track_indices)) for key in track_ids]
        for array in (frames, tracks, block.export_scores, points):
            _append_array(spool, np.asarray(array))
        block_count += 1

    with tempfile.TemporaryFile(dir=path.parent) as spool:
        yield write_block
        if isinstance(media, list):
            names = [str(image.absolute()) for image in media]
            video = sleap_io.Video(names, open_backend=False)
            video.backend_metadata = {"filename": names[0], "filenames": names}
        else:
            video = sleap_io.Video(str(media.absolute()), open_backend=False)
        project = sleap_io.Labels(
            videos=[video],
            skeletons=[to_sleap_skeleton(skeleton if len(skeleton) else Skeleton(("centre",)))],
            tracks=[sleap_io.Track(f"track_{track_id}") for track_id in track_indices],
        )
        spool.flush()
        save_slp(project, path, _MAX_BYTES_PER_SPOOL_BYTE * spool.tell() + _MAX_PADDING_BYTES)
        spool.seek(0)
        _copy_tables(spool, block_count, path)


def _append_array(spool: IO[bytes], array: np.ndarray) -> None:
    """Write to memory first: on a file, `np.save` raises an OSError that has no errno."""
    buffer = io.BytesIO()
    np.save(buffer, array)
    spool.write(buffer.getvalue())


def _copy_tables(spool: IO[bytes], block_count: int, path: Path) -> None:
    import h5py

    def append_rows(table: str, **columns: np.ndarray | int) -> None:
        rows = np.zeros(np.broadcast(*columns.values()).size, file[table].dtype)
        for name, values in columns.items():
            rows[name] = values
        file[table].resize(len(file[table]) + len(rows), axis=0)
        file[table][-len(rows) :] = rows

    with h5py.File(path, "a") as file:
        for table in ("frames", "instances", "pred_points"):
            dtype = file.pop(table).dtype
            file.create_dataset(table, (0,), dtype, maxshape=(None,), chunks=(_CHUNK_ROWS,))
        for _ in range(block_count):
            frames, tracks, scores, points = (np.load(spool) for _ in range(4))
            indices, positions, counts = np.unique(frames, return_inverse=True, return_counts=True)
            frame_ids = len(file["frames"]) + np.arange(len(indices))
            instance_ids = len(file["instances"]) + np.arange(len(frames))
            point_count, ends = points.shape[1], instance_ids[0] + counts.cumsum()
            append_rows(
                "frames",
                frame_id=frame_ids,
                frame_idx=indices,
                instance_id_start=ends - counts,
                instance_id_end=ends,
            )
            append_rows(
                "instances",
                instance_id=instance_ids,
                instance_type=_PREDICTED_INSTANCE,
                frame_id=frame_ids[positions],
                track=tracks,
                from_predicted=-1,
                score=scores,
                point_id_start=instance_ids * point_count,
                point_id_end=(instance_ids + 1) * point_count,
            )
            x, y = points.reshape(-1, 2).T
            point_scores = scores.repeat(point_count)
            append_rows("pred_points", x=x, y=y, visible=np.isfinite(x), score=point_scores)
