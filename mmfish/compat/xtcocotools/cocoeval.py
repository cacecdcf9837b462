"""COCO evaluation with the `sigmas` and `use_area` parameters of xtcocotools."""

from typing import Any

import numpy as np
from pycocotools import cocoeval

# xtcocotools estimates an instance's area as this fraction of its bounding box's area.
BBOX_AREA_FRACTION = 0.53


class COCOeval(cocoeval.COCOeval):
    """Evaluates boxes, masks or keypoints.

    Args:
        cocoGt: The ground truth.
        cocoDt: The predictions, from `cocoGt.loadRes`.
        iouType: "keypoints", "bbox" or "segm".
        sigmas: (K,) OKS sigma of each keypoint. The default is that of COCO's human keypoints.
        use_area: Normalize OKS by each annotation's `area` instead of its bounding box.
    """

    def __init__(
        self,
        cocoGt: Any = None,
        cocoDt: Any = None,
        iouType: str = "keypoints",
        sigmas: Any = None,
        use_area: bool = True,
    ) -> None:
        if iouType not in ("keypoints", "bbox", "segm"):
            raise NotImplementedError(
                f"iouType {iouType!r} needs the original xtcocotools, on Python 3.11 or earlier."
            )
        super().__init__(cocoGt, cocoDt, iouType)
        self.use_area = use_area
        if sigmas is not None:
            self.params.kpt_oks_sigmas = np.asarray(sigmas)

    def _prepare(self) -> None:
        if self.params.iouType != "keypoints":
            super()._prepare()
            return
        for annotation in self.cocoGt.anns.values():
            annotation["num_keypoints"] = _count_labeled_keypoints(annotation)
        super()._prepare()
        for key, annotations in self._gts.items():
            self._gts[key] = [self._fill_area(annotation) for annotation in annotations]
        for key, predictions in self._dts.items():
            self._dts[key] = list(filter(_count_labeled_keypoints, predictions))

    def _fill_area(self, annotation: dict[str, Any]) -> dict[str, Any]:
        if self.use_area and "area" in annotation:
            return annotation
        _, _, width, height = annotation["bbox"]
        return {**annotation, "area": BBOX_AREA_FRACTION * width * height}


def _count_labeled_keypoints(annotation: dict[str, Any]) -> int:
    return sum(visibility > 0 for visibility in annotation["keypoints"][2::3])
