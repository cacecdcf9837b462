# The plain U-Net that the paper compares with.
_base_ = ["dilated_tilted.py"]

model = dict(dilated=False)
