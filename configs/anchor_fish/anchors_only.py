# Anchor fish without regression: a fish is reported as the anchor that scores best.
_base_ = ["../anchor_fish_vgg16.py"]

model = dict(head=dict(codec=dict(num_components=0), loss_code=None, loss_shape=None))
