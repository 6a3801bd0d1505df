"""Closed forms for function classes that need no gradient descent."""

from offrl_torch.linear.basis import Basis, Plan
from offrl_torch.linear.bounds import End
from offrl_torch.linear.dense import DenseBasis
from offrl_torch.linear.lstdq import Solution
from offrl_torch.linear.noise import Influence, influence
from offrl_torch.linear.planning import Planner
from offrl_torch.linear.tabular import TabularBasis
