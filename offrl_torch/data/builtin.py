"""Datasets that need no download: each is logged on first use.

A change to what a recipe logs needs a new version in its id, because stores keep the old data.
"""

from typing import NamedTuple

from filelock import FileLock

from offrl_torch.data import collection, minari_io
from offrl_torch.data.episodes import Behaviour, as_env
from offrl_torch.envs import controllers
from offrl_torch.envs.controllers import Controller, cartpole, pendulum


class Shift(NamedTuple):
    controller: Controller | None
    noise: float
    steps: int


class Recipe(NamedTuple):
    dataset_id: str
    env_id: str
    shifts: list[Shift]


_RIGHTWARD, _LEFTWARD = cartpole(centring=0, lean=0.06), cartpole(centring=0, lean=-0.06)
_CENTRED = cartpole(centring=1, lean=0)
RECIPES = {
    "cartpole-random": Recipe("offrl/cartpole/random-v0", "CartPole-v1", [Shift(None, 0, 30_000)]),
    "cartpole-medium": Recipe("offrl/cartpole/medium-v0", "CartPole-v1", [Shift(_RIGHTWARD, 0.25, 60_000)]),
    "cartpole-mixed": Recipe(
        "offrl/cartpole/mixed-v0",
        "CartPole-v1",
        [
            Shift(None, 0, 4_000),
            Shift(_RIGHTWARD, 0.25, 32_000),
            Shift(_LEFTWARD, 0.25, 16_000),
            Shift(_CENTRED, 0.5, 8_000),
        ],
    ),
    "pendulum-random": Recipe("offrl/pendulum/random-v0", "Pendulum-v1", [Shift(None, 0, 60_000)]),
    "pendulum-medium": Recipe("offrl/pendulum/medium-v0", "Pendulum-v1", [Shift(pendulum(0.6), 0.4, 60_000)]),
    "pendulum-mixed": Recipe(
        "offrl/pendulum/mixed-v0",
        "Pendulum-v1",
        [Shift(None, 0, 20_000), Shift(pendulum(0.6), 0.4, 30_000), Shift(pendulum(2), 0.3, 10_000)],
    ),
    "gridworld": Recipe(
        "offrl/gridworld/medium-v0", "offrl/Gridworld-v0", [Shift(controllers.gridworld_shortcut(), 0.4, 20_000)]
    ),
}


def find(name: str) -> Recipe | None:
    """By short name or Minari id."""
    return next((recipe for short, recipe in RECIPES.items() if name in (short, recipe.dataset_id)), None)


def ensure_logged(recipe: Recipe) -> None:
    folder = minari_io.local_folder(recipe.dataset_id)
    if folder.exists():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{folder.name}.lock")):  # runs started together log it once
        if not folder.exists():
            env = as_env(recipe.env_id)
            shifts = [(Behaviour(env, controller, noise), steps) for controller, noise, steps in recipe.shifts]
            collection.log(recipe.dataset_id, shifts, seed=0, description="A built-in dataset of offrl_torch")
