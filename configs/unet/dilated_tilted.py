# The paper's recipe, with each predicted fish measured in every way.
_base_ = ["../dilated_unet.py"]

test_evaluator = [
    dict(type="mmfish.MorphometryMetric", method=method, prefix=method)
    for method in ("paper-line", "line", "min-rectangle", "rectangle")
]
