from mmfish.models.necks.context import ContextModules
from mmfish.models.necks.top_down import TopDownFusion

__all__ = ["ContextModules", "TopDownFusion"]
