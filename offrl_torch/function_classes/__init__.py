"""The function classes: tables, linear features and networks."""

from offrl_torch.function_classes.choice import FunctionClass
from offrl_torch.function_classes.linear import Linear
from offrl_torch.function_classes.networks import Networks
