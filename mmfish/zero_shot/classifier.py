"""Scores how much an image looks like a fish, with an ImageNet classifier."""

import numpy as np
import torch

from mmfish.zero_shot import networks

CLASSIFIER = "microsoft/resnet-50"
# The ImageNet classes from tench to stingray, and from barracouta to puffer.
_FISH_CLASSES = [*range(7), *range(389, 398)]


class FishClassifier:
    """Maps an (H, W, 3) RGB image to the total probability of the fish classes."""

    def __init__(self) -> None:
        self.processor = networks._load_pretrained("AutoImageProcessor", CLASSIFIER)
        self.network = networks._load_network("AutoModelForImageClassification", CLASSIFIER)

    @torch.inference_mode()
    def __call__(self, pixels: np.ndarray) -> float:
        inputs = self.processor(images=pixels, return_tensors="pt").to(self.network.device)
        return float(self.network(**inputs).logits[0].softmax(0)[_FISH_CLASSES].sum())
