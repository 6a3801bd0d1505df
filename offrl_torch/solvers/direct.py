"""Objectives that give a policy directly, without rounds of policy evaluation."""

from offrl_torch.engine import Metrics, Objective, Run
from offrl_torch.function_classes import FunctionClass, Networks
from offrl_torch.linear import Basis
from offrl_torch.policies import ClosedFormPolicy


class PolicyObjective(Objective):
    def closed_form(self, basis: Basis, rounds: int) -> ClosedFormPolicy:
        raise NotImplementedError

    def descend(self, networks: Networks, run: Run) -> None:
        """Makes the networks, sets the run's result, and makes its updates."""
        raise NotImplementedError


def solve(function_class: FunctionClass, objective: PolicyObjective) -> None:
    run = function_class.run
    if isinstance(function_class, Networks):
        return objective.descend(function_class, run)
    basis, rounds, run.steps = function_class.policy_basis(), run.steps, 1

    def step() -> Metrics:
        run.result = objective.closed_form(basis, rounds)
        return {}

    return run.solve(step)
