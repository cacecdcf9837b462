"""COCO annotations, with the inputs that xtcocotools accepts and pycocotools rejects."""

from pathlib import Path
from typing import Any

from pycocotools import coco

from mmfish.io.text import read_json


class COCO(coco.COCO):
    """Accepts annotations without `iscrowd`, and an empty list of results."""

    def createIndex(self) -> None:
        for annotation in self.dataset.get("annotations", ()):
            annotation.setdefault("iscrowd", False)
        super().createIndex()

    def loadRes(self, resFile: Any) -> coco.COCO:
        results = read_json(Path(resFile)) if isinstance(resFile, str) else resFile
        return super().loadRes(results) if len(results) else COCO()
