"""The sections of result.json."""

import json
import math
from pathlib import Path
from typing import Any

from offrl_torch import storage
from offrl_torch.data import Dataset
from offrl_torch.data.episodes import Env, flattened
from offrl_torch.engine.run_folder import RESULT
from offrl_torch.evaluation import normalisation
from offrl_torch.evaluation.estimate import Estimate
from offrl_torch.evaluation.intervals import Interval
from offrl_torch.evaluation.rollouts import rollout, standard_error
from offrl_torch.nets import FittedCritic
from offrl_torch.policies import Target
from offrl_torch.selection.ranking import Ranking

Section = dict[str, Any]
FORMAT_VERSION = 1


def environment(data: Dataset) -> Env | str:
    """The dataset's environment, or the reason why there is none to roll out in."""
    if data.env is None:
        return "the dataset names no environment"
    try:
        env = data.env.make()
    except ValueError as error:
        return str(error)
    flat = flattened(env)
    if (flat.observation_space.shape, flat.action_space.shape) != (
        data.observation_space.shape,
        data.action_space.shape,
    ):
        return f"the spaces of {data.env.id} differ from the dataset's"
    return env


def logged(data: Dataset) -> Section:
    returns = data.logged_returns
    size = {"dataset": data.name, "transitions": len(data), "episodes": data.num_episodes}
    return size | _returns(data, float(returns.mean()), standard_error(returns))


def rollouts(
    policy: Target, data: Dataset, env: Env | str, episodes: int, gamma: float, seed: int, horizon: int | None
) -> Section:
    if isinstance(env, str) or not episodes:
        return {"skipped": env if episodes else "episodes=0"}
    played = rollout(policy, env, episodes, seed)
    discounted = played.discounted(gamma, horizon)
    return {
        "episodes": episodes,
        **_returns(data, played.mean, played.standard_error),
        "discounted_return": float(discounted.mean()),
        "discounted_standard_error": _number(standard_error(discounted)),
    }


def estimate(found: Estimate) -> Section:
    return {name: _plain(value) for name, value in vars(found).items() if name != "weights"}


def ranking(found: Ranking) -> Section:
    candidates = [
        {"name": name, "score": _plain(found.scores[name]), **estimate(found.estimates[name])} for name in found.order
    ]
    return {"best": found.best, "method": found.method, "level": found.level, "candidates": candidates}


def fitted(critic: FittedCritic, method: str, gamma: float) -> Section:
    return {"value": critic.value, "method": method, "gamma": gamma, "diagnostics": critic.diagnostics}


def write(folder: Path, result: Section) -> Path:
    path = folder / RESULT
    storage.write_atomically(path, json.dumps({"format": FORMAT_VERSION, **result}, indent=2).encode() + b"\n")
    return path


def read(folder: Path) -> Section:
    return json.loads((folder / RESULT).read_bytes())


def _returns(data: Dataset, mean: float, error: float) -> Section:
    section: Section = {"return": mean, "standard_error": _number(error)}
    if reference := normalisation.reference(data):
        section |= {"normalised_score": reference.score(mean), "reference": reference._asdict()}
    return section


def _plain(value: Any) -> Any:
    """JSON has no infinity, so an open end is null."""
    if isinstance(value, Interval | dict):
        parts = value._asdict() if isinstance(value, Interval) else value
        return {str(name): _plain(part) for name, part in parts.items()}
    return _number(value) if isinstance(value, float) else value


def _number(value: float) -> float | None:
    return value if math.isfinite(value) else None
