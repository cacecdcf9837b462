# Eqs. 8 to 11. Each stage takes 256 px, and the later ones cut theirs from a crop twice as fine.
_base_ = ["deeppose.py"]

model = dict(stages=3, sigma=0.4)
train_dataloader = dict(dataset=dict(prior=dict(crop_size=(512, 512))))
