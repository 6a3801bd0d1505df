"""Function classes: tables and batched ensembles, and the critics and policies made of them."""

from offrl_torch.nets.distributions import Categorical, Gaussian, action_distance
from offrl_torch.nets.dynamics import Dynamics
from offrl_torch.nets.encoders import Encoder
from offrl_torch.nets.ensembles import MLP, Coefficients, Ensemble, Shape, Table, frozen_copy, soft_update
from offrl_torch.nets.features import Features
from offrl_torch.nets.fitted import Fitted, FittedCritic
from offrl_torch.nets.kernel import Kernel
from offrl_torch.nets.layers import Layer
from offrl_torch.nets.policy import Output, Policy, anchored
from offrl_torch.nets.roles import Actor, Critic
