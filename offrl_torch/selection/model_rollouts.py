"""Orders policies by their pessimistic returns in models that none of them was optimised against."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from offrl_torch.base import Trainer
from offrl_torch.data import Dataset
from offrl_torch.engine import Run, TrainingProblem
from offrl_torch.function_classes import Networks
from offrl_torch.policies import Target, TrainedPolicy, target
from offrl_torch.solvers.episodes import ModelEpisodes
from offrl_torch.solvers.models import COMPILE_FROM, SAMPLE, Models
from offrl_torch.trainers.model import BETA_PER_CAUTION, ModelBasedSettings

UPDATES = 12_000
SHARED = ("gamma", "horizon", "seed", "device", "compile", "precision", "steps", "hidden")  # with the estimator
EPISODES = 128  # of each policy


class ModelRollouts(Trainer[Any]):
    """`fit` trains `model`'s ensemble on all the logs, and gives each policy's mean return in it."""

    algo, schema, scales_returns = "model", ModelBasedSettings, True

    def __init__(self, data: Dataset, policies: dict[str, Target], **settings: Any) -> None:
        own = {name: settings[name] for name in SHARED if settings.get(name) is not None}
        super().__init__(data, **{"steps": UPDATES} | own | {"net": "mlp"})
        self.policies = policies

    @cached_property
    def held_out(self) -> np.ndarray:
        return np.zeros(self.data.num_episodes, bool)

    def train(self, problem: TrainingProblem, networks: Networks, run: Run) -> None:
        networks.choose_precision(suits_bf16=True)
        run.result, run.compile_from = TrainedPolicy(), COMPILE_FROM
        models, codec = Models(networks, run.steps), problem.codec.without_clock()
        models.fit(problem.packed.spread(problem.packed.rows, SAMPLE))
        members = torch.randperm(EPISODES).to(problem.device)

        def act(states: Tensor, step: int) -> Tensor:
            pairs = zip(self.policies.values(), states[..., : models.size], strict=True)
            return torch.cat([target.sample_at(policy, codec, own, members, step) for policy, own in pairs])

        episodes = ModelEpisodes(models, BETA_PER_CAUTION * self.settings.caution)
        returns = problem.units.scale * episodes.returns(act, len(self.policies), EPISODES).mean(1)
        self.returns = dict(zip(self.policies, returns.tolist(), strict=True))

    def output(self) -> dict[str, float]:
        return self.returns
