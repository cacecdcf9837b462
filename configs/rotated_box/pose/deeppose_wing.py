_base_ = ["deeppose.py"]

model = dict(head=dict(loss=dict(type="WingLoss")))
