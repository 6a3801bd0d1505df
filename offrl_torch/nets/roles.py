"""A network in the role of a critic or of an actor."""

from torch import Tensor, nn

from offrl_torch.nets.distributions import Distribution, distribution
from offrl_torch.nets.ensembles import Ensemble


class Critic(nn.Module):
    """q(s, a), for both kinds of action. With discrete ones the network has an output for each."""

    def __init__(self, net: Ensemble, discrete: bool) -> None:
        super().__init__()
        self.net, self.discrete = net, discrete

    def forward(self, observations: Tensor, actions: Tensor, members: int | None = None) -> Tensor:
        """(B, O) and (B, A) to (E, B)."""
        return self.each(observations, actions[None, None], members)[:, 0]

    def each(self, observations: Tensor, actions: Tensor, members: int | None = None) -> Tensor:
        """K actions a state, shared by the members or one set for each: (B, O) and (1 or E, K, B, A) to (E, K, B)."""
        if self.discrete:
            return (self.net(observations, None, members)[:, None] * actions).sum(-1)
        return self.net(observations, actions, members).view(-1, *actions.shape[1:3])

    def choices(self, observations: Tensor) -> Tensor:
        """The value of each discrete action, shape (E, B, A). One that is not allowed has a value far below."""
        return self.net.allowing(self.net(observations), observations)


class Actor(nn.Module):
    """π(· | s)."""

    def __init__(self, net: Ensemble, discrete: bool, action_size: int) -> None:
        super().__init__()
        self.net, self.discrete, self.action_size = net, discrete, action_size
        self.has_std = net.shape.outputs > action_size

    def forward(self, observations: Tensor) -> Distribution:
        return distribution(
            self.net.allowing(self.net(observations).squeeze(0), observations), self.discrete, self.action_size
        )
