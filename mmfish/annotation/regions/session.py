"""The API of the regions page. Each edit is written straight to the file that a command reads."""

from __future__ import annotations

import logging
import shlex
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from mmfish.annotation.frame_cache import FrameCache
from mmfish.annotation.regions.documents import (
    ImageSize,
    RegionsFile,
    RulersFile,
    compute_scale,
    list_rulers_files,
)
from mmfish.annotation.server import Page, serve_page
from mmfish.errors import MmfishError
from mmfish.io.atomic import write_atomically
from mmfish.io.files import VIDEO_SUFFIXES, escape_invalid_utf8
from mmfish.io.frame_source import FrameSource
from mmfish.io.media.listing import MEDIA_SUFFIXES
from mmfish.io.output_guard import compute_checksum, guard_files

logger = logging.getLogger(__name__)

_Count = Annotated[int, msgspec.Meta(ge=0)]


class EditRequest(msgspec.Struct, rename="camel"):
    """Replaces `delete_count` shapes from index `start` by `shapes`."""

    position: int  # of the displayed frame or photo
    version: str  # of the file that the tab shows, to detect a concurrent edit
    start: _Count
    delete_count: _Count
    shapes: list[Any]
    image_size: ImageSize


class RegionSession:
    """Shows the frames of one file, or the first frame of each file in a directory.

    Args:
        source: A video, a photo, or a directory of them.
        output: The regions file, or with `is_rulers` the directory of Labelme files.
    """

    def __init__(self, source: Path, output: Path, is_rulers: bool = False) -> None:
        self._source, self._output, self._is_rulers = source, output, is_rulers
        self._frame_source = FrameSource(source)
        self._files = files = self._frame_source.files
        if files[0].suffix.lower() not in MEDIA_SUFFIXES:
            raise MmfishError(f"{source} is not a video, a photo or a directory of them.")
        clip = self._frame_source.open_file(files[0])
        self._cache = FrameCache(clip)
        self._frame_count = len(files) if len(files) > 1 else len(clip)
        self._root = source if source.is_dir() else source.parent
        self._documents: list[RegionsFile] | list[RulersFile]
        if is_rulers:
            if output.is_file() or output.suffix.lower() in (".csv", ".json"):
                raise MmfishError(f"{output}: rulers (--rulers) must be a directory.")
            self._documents = list_rulers_files(output, files, self._root)
            self._completed_paths = {file.path for file in self._documents if file.read_shapes()}
        else:
            if output.suffix.lower() != ".json":
                raise MmfishError(f"{output}: regions (--regions) must be a .json file.")
            self._documents = [regions_file := RegionsFile(output)]
            regions_file.read_shapes(self._cache.read_frame(0).size)

    def create_page(self) -> Page:
        queries, actions = {"shapes": self.get_shapes}, {"edit": (EditRequest, self.apply_edit)}
        return Page("regions/static/index.html", queries, actions, self.read_image)

    def read_image(self, position: int) -> np.ndarray:
        path = self._files[self._get_file_index(position)]
        if len(self._files) == 1:
            return self._cache.read_frame(position).pixels
        return FrameCache(self._frame_source.open_file(path)).read_frame(0).pixels

    def get_shapes(self, position: int | None) -> dict[str, Any]:
        """Return the shapes that apply to a frame, and what the page says about them."""
        path = self._files[self._get_file_index(position or 0)]
        document = self._get_document(position or 0)
        version = _get_version(document.path)  # before reading, so that it is never too new
        state = {
            "position": position or 0,
            "frameCount": self._frame_count,
            "name": escape_invalid_utf8(path.relative_to(self._root)),
            "isRulers": self._is_rulers,
            "version": version,
            "shapes": (shapes := document.read_shapes()),
            "command": self.format_command(),
        }
        return state | (self._describe_rulers(document.path, shapes) if self._is_rulers else {})

    def apply_edit(self, request: EditRequest) -> dict[str, Any]:
        document = self._get_document(request.position)
        target = slice(request.start, request.start + request.delete_count)
        with guard_files([document.path], overwrite=True):
            if request.version != _get_version(document.path):
                raise MmfishError(
                    "Another tab or program has changed the file. Look again, and repeat."
                )
            content = document.encode_edit(target, request.shapes, request.image_size)
            if content is None:
                document.path.unlink(missing_ok=True)
            else:
                with write_atomically(document.path) as scratch_path:
                    scratch_path.write_bytes(content)
        return self.get_shapes(request.position)

    def format_command(self) -> str:
        """Return the command that reads the output."""
        source, output = (shlex.quote(escape_invalid_utf8(p)) for p in (self._source, self._output))
        if self._is_rulers:
            return f"mmfish measure {source} --model MODEL --scales {output} --out lengths.csv"
        is_photo = self._frame_count == 1 and self._source.suffix.lower() not in VIDEO_SUFFIXES
        source = "VIDEO" if is_photo else source
        return f"mmfish track MODEL {source} --regions {output} --out tracks.csv"

    def _describe_rulers(self, path: Path, rulers: list[Any]) -> dict[str, Any]:
        (self._completed_paths.add if rulers else self._completed_paths.discard)(path)
        state = {"progress": [len(self._completed_paths), len(self._files)]}
        try:
            return state | {"scale": compute_scale(rulers) if rulers else None}
        except ValueError as error:
            return state | {"problem": f"This image gets no scale, as {error}."}

    def _get_file_index(self, position: int) -> int:
        if not 0 <= position < self._frame_count:
            raise MmfishError(f"position must be below {self._frame_count}, not {position}.")
        return min(position, len(self._files) - 1)

    def _get_document(self, position: int) -> RegionsFile | RulersFile:
        return self._documents[self._get_file_index(position) if self._is_rulers else 0]


def draw_regions(
    source: Path, output: Path, is_rulers: bool, serve: bool, port: int, open_browser: bool
) -> Path:
    """Serve the regions page until Ctrl+C, and return `output`. See `RegionSession`."""
    session = RegionSession(source, output, is_rulers)
    note = f"Each edit is saved immediately in {output}. Ctrl+C stops."
    if serve:
        serve_page(session.create_page(), port, open_browser, note)
    logger.info(f"Then: {session.format_command()}")
    return output


def _get_version(path: Path) -> str:
    return f"{path!a} {compute_checksum(path) if path.exists() else ''}"
