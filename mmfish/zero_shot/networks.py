"""A text-prompted detector and a box-prompted segmenter, loaded through transformers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import transformers

from mmfish.errors import MmfishError

_BOX_BATCH_SIZE = 8  # boxes per call of the mask decoder; bounds its memory
_SAM2_STRIDES = 4, 8, 16
_SEGMENTER_CLASSES = {
    "sam": ("SamProcessor", "SamModel"),
    "sam2": ("Sam2Processor", "Sam2Model"),
    "sam2_video": ("Sam2Processor", "Sam2Model"),  # the type of the published SAM 2 weights
}


class Detector:
    """OWL-ViT or GroundingDINO."""

    def __init__(self, name: str, prompt: str) -> None:
        self.processor = _load_pretrained("AutoProcessor", name)
        self.network = _load_network("AutoModelForZeroShotObjectDetection", name)
        self.is_grounding = "grounding" in self.network.config.model_type
        # GroundingDINO was trained on lower-case phrases that end in a period.
        self.text = f"{prompt.lower().rstrip('.')}." if self.is_grounding else [[prompt]]

    @torch.inference_mode()
    def __call__(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return all (N, 4) boxes in pixels, and their (N,) scores."""
        inputs = self.processor(
            images=pixels,
            text=self.text,
            truncation=True,
            input_data_format="channels_last",
            return_tensors="pt",
        )
        outputs = self.network(**inputs.to(self.network.device))
        [detections] = self.processor.post_process_grounded_object_detection(
            outputs, threshold=0, target_sizes=[pixels.shape[:2]]
        )
        return detections["boxes"].cpu().numpy(), detections["scores"].cpu().numpy()


class Segmenter:
    """SAM or SAM 2.

    Args:
        name: A Hugging Face name or a directory.
        input_size: The side in pixels at which SAM 2 runs. None for the side that it was trained
            on, which is also the only one that the first SAM accepts.
    """

    def __init__(self, name: str, input_size: int | None = None) -> None:
        model_type = _load_pretrained("AutoConfig", name).model_type
        if model_type not in _SEGMENTER_CLASSES:
            raise MmfishError(
                f"{name} is a {model_type} model. segmenter (--segmenter) takes SAM or SAM 2."
            )
        self.processor = _load_pretrained(_SEGMENTER_CLASSES[model_type][0], name)
        options = {}
        if input_size and model_type != "sam":
            config = options["config"] = _load_pretrained("Sam2Config", name)
            config.prompt_encoder_config.image_size = self.processor.target_size = input_size
            config.vision_config.backbone_feature_sizes = [
                [input_size // stride] * 2 for stride in _SAM2_STRIDES
            ]
            self.processor.image_processor.size = transformers.image_utils.SizeDict(
                height=input_size, width=input_size
            )
        self.network = _load_network(_SEGMENTER_CLASSES[model_type][1], name, **options)

    @torch.inference_mode()
    def __call__(
        self, pixels: np.ndarray, boxes: np.ndarray, points: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, float]]:
        """Yield (H, W) mask logits and SAM's predicted IoU for each of the (N, 4) boxes.

        The (P, 2) `points` are inside the object of every box.
        """
        inputs = self.processor(
            images=pixels,
            input_boxes=[boxes.tolist()],
            input_points=None if points is None else [[points.tolist()]],
            input_data_format="channels_last",
            return_tensors="pt",
        )
        device = self.network.device
        embeddings = self.network.get_image_embeddings(inputs["pixel_values"].to(device))
        sizes = [inputs[key] for key in ("original_sizes", "reshaped_input_sizes") if key in inputs]
        for batch in inputs["input_boxes"].float().to(device).split(_BOX_BATCH_SIZE, dim=1):
            prompts = {"input_boxes": batch}
            if points is not None:
                repeated = inputs["input_points"].expand(-1, batch.shape[1], -1, -1)
                prompts["input_points"] = repeated.float().to(device)
            outputs = self.network(image_embeddings=embeddings, multimask_output=False, **prompts)
            masks, ious = outputs.pred_masks.cpu(), outputs.iou_scores.flatten().tolist()
            for mask, iou in zip(masks.split(1, dim=1), ious, strict=True):
                [logits] = self.processor.post_process_masks(mask, *sizes, binarize=False)
                yield logits[0, 0].numpy(), iou


def _load_network(class_name: str, name: str, **options: Any) -> Any:
    network = _load_pretrained(class_name, name, dtype=torch.float32, **options)
    return network.to("cuda" if torch.cuda.is_available() else "cpu")


def _load_pretrained(class_name: str, name: str, **options: Any) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return getattr(transformers, class_name).from_pretrained(
            name, trust_remote_code=False, **options
        )
    except (OSError, ValueError) as error:
        raise MmfishError(
            f"Cannot load {name}. A model is a directory, or a name on huggingface.co that is "
            f"downloaded once. {str(error).splitlines()[0]}"
        ) from error
