from mmfish.models.detectors.rotated import RotatedDetector
from mmfish.models.detectors.stock import StockDetector
from mmfish.models.detectors.upright import UprightBoxDetector

__all__ = ["RotatedDetector", "StockDetector", "UprightBoxDetector"]
