"""Policies as methods see them: those in training, and the target policy of an estimator."""

from offrl_torch.policies.holdout import Holdout
from offrl_torch.policies.target import Target, TargetPolicy
from offrl_torch.policies.trained import ClosedFormPolicy, NetworkPolicy, TrainedPolicy
