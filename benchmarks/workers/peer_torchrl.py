"""TorchRL's TD3+BC and IQL losses, with its replay buffer and fused Adam. OPTION is "compile" or "eager"."""

import race
import torch
from tensordict import TensorDict
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torch import nn
from torchrl.data import Bounded, LazyTensorStorage, TensorDictReplayBuffer
from torchrl.modules import MLP, ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import IQLLoss, SoftUpdate, TD3BCLoss

algo, arrays, option = race.arguments()
log = {name: torch.from_numpy(values) for name, values in arrays.items()}
following = {
    "observation": log["next_observations"],
    "reward": log["rewards"][:, None],
    "terminated": log["terminations"][:, None],
    "done": log["truncations"][:, None],
}
rows = len(log["rewards"])
buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(rows), batch_size=race.BATCH)
buffer.extend(TensorDict({"observation": log["observations"], "action": log["actions"], "next": following}, [rows]))


def mlp(inputs: int, outputs: int) -> MLP:
    return MLP(inputs, outputs, num_cells=[race.HIDDEN] * 2, activation_class=nn.ReLU)


def descend(optimiser: torch.optim.Optimizer, loss: torch.Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


spec = Bounded(-1, 1, (race.ACTIONS,))
critic = ValueOperator(mlp(race.OBSERVATIONS + race.ACTIONS, 1), in_keys=["observation", "action"])
prepared = torch.compile if option == "compile" else lambda function: function
if algo == "td3bc":
    actor = TensorDictModule(
        nn.Sequential(mlp(race.OBSERVATIONS, race.ACTIONS), nn.Tanh()), ["observation"], ["action"]
    )
    losses = TD3BCLoss(actor, critic, action_spec=spec, loss_function="l2")
    losses.make_value_estimator(gamma=0.99)
    targets = SoftUpdate(losses, tau=0.005)
    critic_adam, actor_adam = (
        torch.optim.Adam(list(weights.values(True, True)), 3e-4, fused=True)
        for weights in (losses.qvalue_network_params, losses.actor_network_params)
    )
    critic_loss, actor_loss = prepared(losses.qvalue_loss), prepared(losses.actor_loss)

    def two_updates() -> None:
        for _ in range(2):
            batch = buffer.sample()
            descend(critic_adam, critic_loss(batch)[0])
        descend(actor_adam, actor_loss(batch)[0])
        targets.step()

    race.serve(two_updates, 2)
else:
    body = nn.Sequential(mlp(race.OBSERVATIONS, 2 * race.ACTIONS), NormalParamExtractor())
    head = TensorDictModule(body, ["observation"], ["loc", "scale"])
    actor = ProbabilisticActor(head, ["loc", "scale"], spec=spec, distribution_class=TanhNormal)
    losses = IQLLoss(actor, critic, ValueOperator(mlp(race.OBSERVATIONS, 1)), loss_function="l2", expectile=0.7)
    losses.make_value_estimator(gamma=0.99)
    targets, adam, parts = (
        SoftUpdate(losses, tau=0.005),
        torch.optim.Adam(losses.parameters(), 3e-4, fused=True),
        prepared(losses),
    )

    def update() -> None:
        found = parts(buffer.sample())
        descend(adam, found["loss_actor"] + found["loss_qvalue"] + found["loss_value"])
        targets.step()

    race.serve(update)
