"""LSTDQ (survey, section 5.4): the fixed point of FQE in a linear class, solved for directly.

With networks, that class is the last layer of a critic that was trained by TD learning.
"""

from offrl_torch.base import Estimator
from offrl_torch.trainers.fqe import TDSettings, TemporalDifference


class LSTDQ(Estimator):
    algo, schema, objective = "lstdq", TDSettings, TemporalDifference
