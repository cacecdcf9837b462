"""A seeded renderer of fish with exact keypoints, outlines, lengths and tracks."""

from mmfish.synthetic.clip import Clip, render_clip
from mmfish.synthetic.demo_set import write_demo_set
from mmfish.synthetic.placement import render_scene
from mmfish.synthetic.scene import Scene
from mmfish.synthetic.swimmer import Swimmer

__all__ = ["Clip", "Scene", "Swimmer", "render_clip", "render_scene", "write_demo_set"]
