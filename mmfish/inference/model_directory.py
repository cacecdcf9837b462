"""The model directory: data files, listed with their checksums in the manifest model.json."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from mmfish.errors import MmfishError
from mmfish.io.atomic import write_atomically
from mmfish.serialization import encode_json

FORMAT_VERSION = 1
MANIFEST_FILE = "model.json"
METRICS_FILE = "metrics.json"
TRAINING_HASHES_FILE = "training_images.json"  # sorted content hashes; no names and no pixels

Schema = TypeVar("Schema")


class _ManifestHeader(msgspec.Struct):
    format_version: int


class _Manifest(_ManifestHeader):
    kind: str
    settings: dict[str, Any]
    settings_checksum: str
    files: dict[str, str]  # file name to checksum


def _compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class ModelDirectory:
    path: Path
    kind: str  # selects the model class; see `mmfish.inference.loading`
    settings: dict[str, Any]  # everything that class needs besides its graphs
    checksums: dict[str, str]

    @classmethod
    def write(
        cls, path: Path, kind: str, settings: dict[str, Any], files: Mapping[str, bytes]
    ) -> ModelDirectory:
        """Write the manifest last, so that an interrupted write is never loaded as a model."""
        manifest = _Manifest(
            FORMAT_VERSION,
            kind,
            settings,
            _compute_checksum(encode_json(settings, indent=True)),
            {name: _compute_checksum(content) for name, content in files.items()},
        )
        for name, content in {**files, MANIFEST_FILE: encode_json(manifest, indent=True)}.items():
            with write_atomically(path / name) as temporary_path:
                temporary_path.write_bytes(content)
        return cls.open(path)

    @classmethod
    def open(cls, path: Path) -> ModelDirectory:
        """Validate the manifest in the directory `path`, and the checksum of every file."""
        manifest_path = path / MANIFEST_FILE
        if not manifest_path.is_file():
            raise MmfishError(f"{path} is not a model directory: it has no {MANIFEST_FILE}.")
        content = manifest_path.read_bytes()
        try:
            version = msgspec.json.decode(content, type=_ManifestHeader).format_version
            if version > FORMAT_VERSION:
                raise MmfishError(
                    f"{path} is in model format {version}, and this mmfish reads up to "
                    f"{FORMAT_VERSION}. Upgrade mmfish."
                )
            manifest = msgspec.json.decode(content, type=_Manifest)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise MmfishError(f"{manifest_path} is damaged: {error}.") from error
        checksum = _compute_checksum(encode_json(manifest.settings, indent=True))
        if checksum != manifest.settings_checksum:
            raise MmfishError(f"{manifest_path} is damaged: its settings fail their checksum.")
        directory = cls(path, manifest.kind, manifest.settings, manifest.files)
        for name in directory.checksums:
            directory.read_file(name)
        return directory

    def read_file(self, name: str) -> bytes:
        """Return the content of a file that the manifest lists, after verifying its checksum."""
        file = self.path / Path(name).name
        if not file.is_file():
            raise MmfishError(f"The model {self.path} is damaged: {name} is missing.")
        content = file.read_bytes()
        if _compute_checksum(content) != self.checksums.get(name):
            raise MmfishError(f"The model {self.path} is damaged: {name} fails its checksum.")
        return content

    def parse_settings(self, schema: type[Schema]) -> Schema:
        """Validate `settings` against the msgspec `schema` of a model class."""
        try:
            # Not strict: values come from configs, which may write 1 for True or 32.0 for 32.
            return msgspec.convert(self.settings, schema, strict=False)
        except msgspec.ValidationError as error:
            raise MmfishError(
                f"{self.path / MANIFEST_FILE} is damaged: its settings are not those of a "
                f"{self.kind!r} model ({error})."
            ) from error

    def read_training_hashes(self) -> frozenset[str] | None:
        """Return the content hashes of the training images, or None if they are not recorded."""
        if TRAINING_HASHES_FILE not in self.checksums:
            return None
        return msgspec.json.decode(self.read_file(TRAINING_HASHES_FILE), type=frozenset[str])
