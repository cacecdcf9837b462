"""Renders fish, trains on them, and runs the other commands on the model."""

import logging
from pathlib import Path

from mmfish.apis.measure import measure
from mmfish.apis.predict import predict
from mmfish.apis.report import report
from mmfish.apis.track import track
from mmfish.apis.train import train
from mmfish.errors import MmfishError
from mmfish.extras import prepare_plugin
from mmfish.io.media.images import write_image
from mmfish.synthetic import render_clip, write_demo_set
from mmfish.training.validation.base import EvaluationResult

logger = logging.getLogger(__name__)

MARKER_FILE = ".mmfish-demo"  # identifies a directory that the demo may overwrite


def demo(out: str | Path = "mmfish-demo", minutes: float = 2.5) -> EvaluationResult:
    """Render fish, train on them, then predict, measure, track and write a report.

    Args:
        out: A new directory, or that of an earlier demo, whose files are replaced.
        minutes: The training time budget.

    Returns:
        The model's metrics on the rendered validation images.
    """
    out = Path(out)
    prepare_plugin("The demo")
    if out.exists() and any(out.iterdir()) and not (out / MARKER_FILE).exists():
        raise MmfishError(f"{out} contains other files. Pass a new directory as out (--out).")
    out.mkdir(parents=True, exist_ok=True)
    (out / MARKER_FILE).touch()

    logger.info(f"Rendering labelled fish into {out / 'data'}")
    labels, val = write_demo_set(out / "data")
    logger.info(f"$ mmfish train {labels} --val {val} --minutes {minutes:g} --out {out / 'model'}")
    assessment = train(labels, out / "model", val=val, minutes=minutes, overwrite=True)
    model, photos = out / "model", out / "data" / "val"
    logger.info(
        f"$ mmfish predict {model} {photos} --out {out / 'fish.csv'} --draw {out / 'drawn'}"
    )
    predict(model, [photos], out / "fish.csv", draw=out / "drawn", overwrite=True)
    logger.info(f"$ mmfish measure {photos} --model {model} --out {out / 'lengths.csv'}")
    logger.info(str(measure([photos], out / "lengths.csv", model=model, overwrite=True)))
    _track_rendered_clip(model, out)
    logger.info(f"To review the labels: mmfish review {labels}")
    return assessment


def _track_rendered_clip(model: Path, out: Path) -> None:
    clip, frames = render_clip(view="side", speed=(0.5, 1.0)), out / "data" / "clip"
    for number, scene in enumerate(clip, 1):
        write_image(frames / f"{number:04d}.jpg", scene.pixels)
    tracks, video, report_path = (
        out / name for name in ("tracks.csv", "tracks.mp4", "report.html")
    )
    logger.info(f"$ mmfish track {model} {frames} --fps {clip.fps:g} --out {tracks} --draw {video}")
    track(model, frames, [tracks, video], fps=clip.fps, restart=True, overwrite=True)
    logger.info(f"$ mmfish report {tracks} --out {report_path}")
    logger.info(report(tracks, report_path, overwrite=True))
