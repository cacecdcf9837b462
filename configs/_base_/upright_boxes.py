# The paper's settings, for detectors that learn and are scored on upright boxes.
_base_ = ["rotated_box_paper.py"]

train_dataloader = dict(dataset=dict(prior=dict(rotated=False)))
val_evaluator = dict(rotated=False)
test_evaluator = val_evaluator
