"""Makes a model directory from a checkpoint of tools/train.py."""

from pathlib import Path

from mmfish.errors import MmfishError
from mmfish.extras import prepare_plugin
from mmfish.inference.model_directory import ModelDirectory
from mmfish.io.labels.validation import read_validation_labels
from mmfish.io.output_guard import guard_directory
from mmfish.training.validation.base import EvaluationResult
from mmfish.training.validation.held_out import select_held_out


def export(
    config: str | Path,
    checkpoint: str | Path,
    out: str | Path,
    val: str | Path | None = None,
    overwrite: bool = False,
    *,
    examples: str | Path | None = None,
) -> EvaluationResult | None:
    """Export a checkpoint to ONNX graphs and write a model directory.

    Args:
        config: The config that was trained.
        checkpoint: A checkpoint of tools/train.py.
        out: The model directory to write.
        val: Labels on which to calibrate the score threshold and compute the stored metrics.
        overwrite: Replace a model in `out`.
        examples: The directory for the best and worst validation frames. By default OUT-examples.

    Returns:
        The evaluation on `val`, or None without it.
    """
    prepare_plugin("Exporting")
    out, inputs = Path(out), [config, checkpoint, val]
    with guard_directory(out, inputs=inputs, overwrite=overwrite, resume_marker=None):
        val_labels = None if val is None else read_validation_labels(Path(val))
        from mmengine.registry import MODELS

        from mmfish.engine.configs import load_checkpoint, load_config
        from mmfish.engine.export import export_model_parts
        from mmfish.training.model_writer import write_examples, write_model

        settings, stored = load_config(Path(config)), load_checkpoint(Path(checkpoint))
        model = MODELS.build(settings.model)
        try:
            model.load_state_dict(stored.get("state_dict", stored))
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:300]
            raise MmfishError(f"{checkpoint} was not trained with {config}. {cause}") from error

        hashes = stored.get("meta", {}).get("dataset_meta", {}).get("image_hashes")
        training_hashes = None if hashes is None else set(hashes)
        if training_hashes is not None and (first_stage := settings.model.get("detector_folder")):
            training_hashes |= (
                ModelDirectory.open(Path(first_stage)).read_training_hashes() or set()
            )
        if val_labels is not None:
            val_labels = select_held_out(val_labels, training_hashes)
        result = write_model(out, export_model_parts(model, settings), training_hashes, val_labels)
        if result is not None:
            write_examples(result, out, examples, overwrite)
        return result
