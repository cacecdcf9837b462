"""The statistical shape model, skeleton inference and data set statistics."""

from mmfish.shape.fitting import fit_shape_model
from mmfish.shape.model import ShapeModel
from mmfish.shape.skeleton_inference import infer_skeleton
from mmfish.shape.transforms import SimilarityTransform

__all__ = ["ShapeModel", "SimilarityTransform", "fit_shape_model", "infer_skeleton"]
