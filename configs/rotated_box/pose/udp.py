_base_ = ["hrnetv2.py"]

model = dict(head=dict(decoder=dict(type="UDPHeatmap")))
