_base_ = ["simplebaseline.py"]

model = dict(backbone=dict(_delete_=True, type="mmpose.MobileNetV2"))
