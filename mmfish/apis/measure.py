"""Measures the fish in images, videos, masks or labels."""

from __future__ import annotations

import logging
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from mmfish.errors import MmfishError
from mmfish.extras import require_modules
from mmfish.geometry.line_fit import AxisMethod
from mmfish.inference.video_batch import is_video_batch, run_video_batch
from mmfish.io.files import escape_invalid_utf8, to_path_list
from mmfish.io.named_columns import normalize_name
from mmfish.io.results.frame_journal import JournalEntry, JournalItem
from mmfish.io.results.frame_outputs import FrameOutputs
from mmfish.io.results.metadata import ResultMetadata
from mmfish.io.results.writer import CsvEncoder
from mmfish.io.video_tree import list_video_tree
from mmfish.morphometry.calibration.rig import StereoRig
from mmfish.morphometry.camera import Camera
from mmfish.morphometry.camera_files import read_camera
from mmfish.morphometry.drawing import draw_measurements
from mmfish.morphometry.inputs import MaskInputs, MediaInputs, ModelInputs, ZeroShotInputs
from mmfish.morphometry.landmarks import KEYPOINT_LENGTH_KIND, OUTLINE_LENGTH_KIND, read_distances
from mmfish.morphometry.marker import Marker
from mmfish.morphometry.measurer import FishMeasurer
from mmfish.morphometry.result import MeasurementResult
from mmfish.morphometry.row_builder import RowBuilder
from mmfish.morphometry.scale_source import ScaleSource
from mmfish.morphometry.scale_table import read_image_scales
from mmfish.morphometry.weight_estimator import WeightEstimator
from mmfish.morphometry.weight_tables import read_laws
from mmfish.progress import show_progress
from mmfish.structures import Fish, Problem
from mmfish.visualization.draw import format_drawing_name

if TYPE_CHECKING:
    from mmfish.inference.backends.graph import Runtime
    from mmfish.inference.model import Model

logger = logging.getLogger(__name__)


def measure(
    inputs: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    *,
    model: Model | str | Path | None = None,
    zero_shot: bool = False,
    mm_per_px: float | None = None,
    grid: float | None = None,
    scales: str | Path | Mapping[Any, float | None] | None = None,
    board: Sequence[float] | None = None,
    corners: ArrayLike | None = None,
    marker: float | Marker | None = None,
    camera: str | Path | Camera | StereoRig | None = None,
    scale: ScaleSource | None = None,
    right: str | Path | Sequence[str | Path] | None = None,
    side_by_side: bool = False,
    rectified: bool = False,
    camera_unit: str | None = None,
    time_offset: float | None = None,
    export: Sequence[str] = (),
    distances: str | Path | None = None,
    weights: str | Path | None = None,
    species: str | None = None,
    length_kind: str | None = None,
    method: AxisMethod = "line",
    min_score: float | None = None,
    fish_size: float | None = None,
    draw: str | Path | None = None,
    detector: str | None = None,
    segmenter: str | None = None,
    runtime: Runtime = "auto",
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> MeasurementResult:
    """Measure each fish in `inputs`. Repeating an interrupted call resumes its `out`.

    Args:
        inputs: Images, videos, directories or label files. Without `model` or `zero_shot`:
            masks, or labels with masks or outlines. Several videos, or a directory that holds
            any, also give a result for each video, and the columns `site` and `video`.
        out: A .csv file. None writes no file.
        model: A keypoint or mask model, loaded or as its directory.
        zero_shot: Outline the fish with pretrained models instead. It needs the [label] extra.
        mm_per_px: The scale of a camera that is perpendicular to the fish. If no scale is passed,
            each image has the one in its label, if any.
        grid: The distance in mm between the boldest lines of a square grid around each fish.
        scales: A table with each image's scale, labels that have scales or ruler lines, or
            the mm per pixel by input file.
        board: The width and height in mm of a rectangle under a fixed camera.
        corners: Its (4, 2) consecutive corners in pixels, the first two along its width.
        marker: The square size in mm of the printed marker in each image, or another `Marker`.
        camera: A calibration that corrects lens distortion.
        scale: The seven options above as one object.
        right: The right views of a stereo pair. `inputs` are then the left views, either may be
            labels or predictions, and `camera` is a stereo calibration.
        side_by_side: Each frame of `inputs` holds the left and the right view.
        rectified: The pairs are rectified and have no calibration, so there are no millimeters.
        camera_unit: The length unit of a stereo calibration that states none: mm, cm, m or in.
        time_offset: Seconds by which an event is later in the right video; estimated by default.
        export: Further formats of a stereo result: "checkem", "eventmeasure" or "viame".
        distances: A table of named keypoint distances, with the columns name, from and to.
        weights: A table of weight laws, as `fit_weight` writes it.
        species: The name for fish whose labels or model give no species.
        length_kind: Which length the outlines or keypoints span, such as "fork_length".
        method: How the axis of an outline is fitted.
        min_score: Omit fish with a lower score. A model has its calibrated threshold by default.
        fish_size: The typical fish length in pixels, if it differs from that in training.
        draw: A directory for a drawing of each frame.
        detector: For `zero_shot`, an OWL-ViT or GroundingDINO model, by name or directory.
        segmenter: For `zero_shot`, a SAM or SAM 2 model, likewise.
        runtime: The inference backend, if `model` is a path.
        overwrite: Replace outputs that were modified or that mmfish did not write, and discard an
            unfinished run with other inputs or settings.
        workers: The number of local processes for many videos. By default one per core.
        scheduler: The address or the scheduler file of a Dask cluster to use instead.

    Returns:
        The result. An unreadable input is listed in its `problems`, and does not stop the run.
    """
    arguments = dict(locals())
    input_paths = to_path_list(inputs)
    outputs = FrameOutputs("measure", input_paths, out, draw, overwrite)
    output_path = outputs.path
    if output_path and output_path.suffix.lower() != ".csv":
        raise MmfishError(f"{output_path}: measurements are written as .csv.")
    if method not in get_args(AxisMethod):
        raise MmfishError(
            f"method must be one of {', '.join(get_args(AxisMethod))}, not {method!r}."
        )
    if min_score is not None and not 0 <= min_score <= 1:
        raise MmfishError(f"min_score (--min-score) must be from 0 to 1, not {min_score}.")
    if right is not None or side_by_side:
        from mmfish.morphometry.stereo.run import measure_stereo, reject_options

        reject_options(mm_per_px=mm_per_px, board=board, corners=corners, marker=marker)
        reject_options(scale=scale, distances=distances)
        reject_options(zero_shot=zero_shot, grid=grid, scales=scales)
        reject_options(detector=detector, segmenter=segmenter, scheduler=scheduler)
        return measure_stereo(
            input_paths,
            right,
            output_path,
            camera=camera,
            camera_unit=camera_unit,
            side_by_side=side_by_side,
            rectified=rectified,
            time_offset=time_offset,
            export=export,
            model=model,
            weights=weights,
            species=species,
            length_kind=length_kind,
            min_score=min_score,
            fish_size=fish_size,
            draw=outputs.draw_directory,
            runtime=runtime,
            overwrite=overwrite,
        )
    if isinstance(camera, StereoRig) or rectified or export or camera_unit or time_offset:
        raise MmfishError(
            "A stereo calibration, rectified, camera_unit, time_offset and export need a stereo "
            "pair: pass right (--right) or side_by_side (--side-by-side)."
        )
    image_scales = None
    if isinstance(scales, Mapping):
        image_scales = {Path(path): value for path, value in scales.items()}
        scales = ""  # it excludes other scales as a table does, but has no file
    if scale is None:
        marker = marker if marker is None or isinstance(marker, Marker) else Marker(marker)
        camera = read_camera(camera) if isinstance(camera, str | Path) else camera
        scale = ScaleSource.from_options(mm_per_px, board, corners, marker, camera, grid, scales)
    elif any(v is not None for v in (mm_per_px, grid, scales, board, corners, marker, camera)):
        raise MmfishError(
            "Pass either scale, or mm_per_px, grid, scales, board, corners, marker and camera."
        )
    if zero_shot and model is not None:
        raise MmfishError("Pass either model or zero_shot.")
    if (detector or segmenter) and not zero_shot:
        raise MmfishError("detector and segmenter apply only with zero_shot=True (--zero-shot).")

    can_batch = scheduler or (outputs.allows_video_batch and (zero_shot or model is not None))
    if can_batch and is_video_batch(input_paths, scheduler):
        return _measure_videos(arguments | {"inputs": input_paths}, scale, image_scales)

    source: MaskInputs | MediaInputs
    if zero_shot:
        source = _open_zero_shot_inputs(input_paths, detector, segmenter, species, min_score)
    elif model is None:
        source = MaskInputs(input_paths, species, min_score)
    else:
        source = ModelInputs(input_paths, model, species, min_score, fish_size, runtime)
    shape = source.shape
    if distances and shape is None:
        raise MmfishError("distances (--distances) are between keypoints: use a keypoint model.")
    paths = read_distances(Path(distances), shape.skeleton) if distances and shape else {}
    measurer = FishMeasurer(method, shape, paths, follows_midline=zero_shot)
    length_kind = normalize_name(
        length_kind or (KEYPOINT_LENGTH_KIND if shape else OUTLINE_LENGTH_KIND)
    )
    weight_estimator = None
    if weights:
        weight_estimator = WeightEstimator(read_laws(Path(weights)), measurer, length_kind)
        for names in dict.fromkeys(map(tuple, source.species_sets)):
            weight_estimator.check_species(names)
    builder = RowBuilder(source, measurer, scale, weight_estimator, length_kind)
    if image_scales is not None:
        builder.image_scales, builder.has_scale = image_scales, True
    if weights and not builder.has_scale:
        logger.warning("There is no scale, so there are no weights.")
    metadata = ResultMetadata(
        command="measure",
        inputs=[escape_invalid_utf8(path) for path in input_paths],
        length_kind=length_kind,
        method=method,
        min_score=source.min_score,
        scale=asdict(scale),
    )

    def process_frames(last_entry: JournalEntry | None) -> Iterator[JournalItem]:
        for frame in source.iter_frames(last_entry.cursor if last_entry else None):
            if isinstance(frame, Problem):
                yield frame
                continue
            entry = frame.entry
            try:
                measurements = builder.measure_frame(frame)
                pixels = frame.read_pixels() if outputs.draw_directory else None
            except MmfishError as error:
                yield Problem(str(error), "unreadable_image", entry.path)
                continue
            rows = builder.build_rows(frame, measurements)
            if pixels is not None:
                name = format_drawing_name(metadata.frames + 1, entry.path, entry.video_index)
                outputs.write_drawing(name, draw_measurements(pixels, measurements, measurer))
            # The rows are all that a resumed run needs, so the journal stores no outlines.
            yield replace(entry, fish=Fish.create(np.empty((len(rows), 0, 2))), data=rows)

    label_files = [path for path in input_paths if path.is_file()]
    protected = [*label_files, *source.files, distances, weights, scale.table or None]
    with outputs.guard_outputs(protected), show_progress("Measuring") as report_progress:
        job = {
            "inputs_and_model": source.compute_signature(),
            "scale": metadata.scale,
            "image_scales": sorted((ascii(p), s) for p, s in builder.image_scales.items()),
            "distances": paths,
            "weights": weights and zlib.crc32(Path(weights).read_bytes()),
            "species": source.species_sets,
            "length_kind": length_kind,
            "method": method,
            "min_score": source.min_score,
            "fish_size": fish_size,
        }
        encoder = CsvEncoder(builder.columns, lambda entry: entry.data)
        result = MeasurementResult(
            metadata, builder.columns, output_path and output_path.absolute()
        )
        for entry in outputs.iter_entries(metadata, job, process_frames, encoder):
            result.add_entry(entry)
            report_progress(None, f"photo {result.photos}, {result.fish} fish")
    return result


def _measure_videos(
    arguments: dict[str, Any], scale: ScaleSource, image_scales: dict[Path, float | None] | None
) -> MeasurementResult:
    """Measure many videos, each by a call of `measure` with these `arguments`."""
    options = dict.fromkeys(("mm_per_px", "grid", "board", "corners", "marker", "camera"))
    if scale.table:  # its rows are matched to all inputs at once, since sites repeat file names
        videos, images = list_video_tree(arguments["inputs"])
        image_scales = read_image_scales(Path(scale.table), [*images, *(v.path for v in videos)])

    def get_scale_options(paths: Sequence[Path]) -> dict[str, Any]:
        if image_scales is None:
            return {}
        scales = {str(path.absolute()): image_scales.get(path) for path in paths}
        return {"scale": None, "scales": scales, "camera": scale.camera}

    arguments |= options | {"scale": scale, "scales": scale.table or None}
    batch = run_video_batch(
        measure, arguments, "inputs", ["distances", "weights", "scales"], get_scale_options
    )
    return MeasurementResult.from_file(Path(arguments["out"]).absolute(), batch.metadata)


def _open_zero_shot_inputs(
    paths: list[Path],
    detector: str | None,
    segmenter: str | None,
    species: str | None,
    min_score: float | None,
) -> ZeroShotInputs:
    require_modules("Zero-shot measuring", ("torch", "torchvision", "transformers"), "label")
    from mmfish.autolabel.routes import DEFAULT_DETECTOR, DEFAULT_SEGMENTER
    from mmfish.zero_shot.verified_predictor import VerifiedPredictor

    names = detector or DEFAULT_DETECTOR, segmenter or DEFAULT_SEGMENTER
    load_predictor = partial(VerifiedPredictor, *names, min_score)
    return ZeroShotInputs(paths, load_predictor, names, species, min_score)
