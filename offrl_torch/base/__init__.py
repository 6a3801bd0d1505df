"""The base classes of methods."""

from offrl_torch.base.estimator import Estimator
from offrl_torch.base.trainer import LINEAR, Learner, Trainer
