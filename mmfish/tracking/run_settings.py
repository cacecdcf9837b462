"""What determines the tables of a run, apart from its tracks; OUT.meta.json stores it."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import msgspec
import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.results.metadata import ResultMetadata
from mmfish.morphometry.camera import Camera
from mmfish.morphometry.scale import Scale
from mmfish.shape import ShapeModel
from mmfish.tracking.analysis.settings import AnalysisSettings
from mmfish.tracking.frame_detections import SequenceInfo


@dataclass(frozen=True)
class RunSettings:
    sequence: SequenceInfo
    scale: Scale | None
    analysis: AnalysisSettings

    def store_in(self, metadata: ResultMetadata) -> None:
        sequence = self.sequence
        metadata.time_unit = "s" if sequence.has_times else "frame"
        metadata.scale = asdict(self.scale) if self.scale else None
        metadata.settings["analysis"] = msgspec.to_builtins(self.analysis)
        metadata.settings["shape"] = sequence.shape.to_dict() if sequence.shape else None
        for name in ("frame_interval", "fish_size", "reference_length"):
            metadata.settings[name] = getattr(sequence, name)


def read_analysis_settings(metadata: ResultMetadata) -> AnalysisSettings:
    """Return the defaults for a result of an earlier version."""
    try:
        return msgspec.convert(metadata.settings.get("analysis", {}), AnalysisSettings)
    except msgspec.ValidationError as error:
        raise MmfishError(f"settings.analysis in the .meta.json is invalid: {error}.") from error


def read_scale(metadata: ResultMetadata) -> Scale | None:
    if metadata.scale is None:
        return None
    camera: Any = metadata.scale.get("camera")
    if camera:
        arrays = {name: np.array(camera[name], float) for name in ("matrix", "distortion")}
        camera = Camera(**camera | arrays | {"size": camera["size"] and tuple(camera["size"])})
    return Scale(np.array(metadata.scale["homography"], float), camera)


def read_shape(metadata: ResultMetadata) -> ShapeModel | None:
    stored = metadata.settings.get("shape")
    return ShapeModel.from_dict(stored) if stored else None
