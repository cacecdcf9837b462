# Inherits from a config that is installed with mmfish.
_base_ = [__import__("mmfish").config_path("anchor_fish_nano")]

model = dict(head=dict(generator=dict(num_headings=12)))
