from mmfish.evaluation.box_metric import RotatedBoxMetric
from mmfish.evaluation.keypoint_metric import FishKeypointMetric
from mmfish.evaluation.landmark_metric import FishLandmarkMetric
from mmfish.evaluation.morphometry_metric import MorphometryMetric

__all__ = ["FishKeypointMetric", "FishLandmarkMetric", "MorphometryMetric", "RotatedBoxMetric"]
