"""Trains one d3rlpy learner with its published settings for D4RL's locomotion tasks, in d3rlpy's own environment."""

import itertools
from pathlib import Path

import d3rlpy
import numpy as np
import torch
from budget import Budget
from d3rlpy import algos
from d3rlpy.preprocessing import MinMaxActionScaler, ReturnBasedRewardScaler, StandardObservationScaler
from torch.export import Dim


def configured(name: str, discrete: bool, task: str, bounds: np.ndarray) -> d3rlpy.base.LearnableConfig:
    if discrete:
        return {"bc": algos.DiscreteBCConfig, "cql": algos.DiscreteCQLConfig}[name]()
    shared = {"action_scaler": MinMaxActionScaler(*bounds)}
    if name == "bc":
        return algos.BCConfig(**shared)
    if name == "td3bc":
        return algos.TD3PlusBCConfig(observation_scaler=StandardObservationScaler(), **shared)
    if name == "iql":
        cosine = d3rlpy.optimizers.AdamFactory(lr_scheduler_factory=d3rlpy.optimizers.CosineAnnealingLRFactory(500_000))
        rewards = ReturnBasedRewardScaler(multiplier=1000.0)
        return algos.IQLConfig(reward_scaler=rewards, actor_optim_factory=cosine, **shared)
    deep, weight = d3rlpy.models.VectorEncoderFactory([256, 256, 256]), 10.0 if "medium" in task else 5.0
    networks = {"actor_encoder_factory": deep, "critic_encoder_factory": deep}
    return algos.CQLConfig(alpha_learning_rate=0.0, conservative_weight=weight, **networks, **shared)


class Acting(torch.nn.Module):
    """What d3rlpy's `save_policy` would save. That needs TorchScript, which PyTorch no longer has."""

    def __init__(self, algo: algos.QLearningAlgoBase) -> None:
        super().__init__()
        self.algo, self.networks = algo, torch.nn.ModuleDict(algo.impl.modules.get_torch_modules())

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        inputs, outputs = self.algo.observation_scaler, self.algo.action_scaler
        actions = self.algo.impl.predict_best_action(inputs.transform(observations) if inputs else observations)
        return outputs.reverse_transform(actions) if outputs else actions


def main() -> None:
    budget = Budget()
    job, log = budget.job, dict(np.load(budget.folder / "arrays.npz"))
    bounds = log.pop("bounds")
    kind = d3rlpy.ActionSpace.DISCRETE if bounds.ndim == 0 else d3rlpy.ActionSpace.CONTINUOUS
    data = d3rlpy.dataset.MDPDataset(
        **log, action_space=kind, action_size=bounds.shape[-1] if bounds.ndim else int(bounds)
    )
    if len(data.episodes) != (log["terminals"] | log["timeouts"]).sum():
        raise RuntimeError("d3rlpy split the arrays into other episodes than the dataset's")
    d3rlpy.seed(job["seed"])
    algo = configured(job["contestant"].removeprefix("d3rlpy/"), bounds.ndim == 0, job["task"], bounds).create()

    def save(path: Path) -> None:
        sample = log["observations"][:16]
        program = torch.export.export(Acting(algo), (torch.tensor(sample),), dynamic_shapes=[{0: Dim("batch")}])
        np.testing.assert_allclose(program.module()(torch.tensor(sample)).detach(), algo.predict(sample), atol=1e-5)
        torch.export.save(program, path.with_suffix(".pt2"))

    algo.fit(data, 1, 1, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False)  # fits the scalers
    budget.start()
    for updates in itertools.count(2):
        algo.update(data.sample_transition_batch(algo.batch_size))
        if budget.spent(updates, job["steps"], save):
            break


if __name__ == "__main__":
    main()
