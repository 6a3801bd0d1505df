"""Evaluation problems drawn at random, each with a logging policy, a target policy and their true values.

A few columns drive the rewards, the dynamics and both policies. The others are correlated with them, and otherwise
irrelevant. The `development` and `final` families differ in their functions, their real covariates and their seeds.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from gymnasium.spaces import Box, Discrete
from scipy.special import expit, softmax
from sklearn import datasets

import offrl_torch as offrl

Function = Callable[[np.ndarray], np.ndarray]
SHAPES = {"development": ("linear", "additive", "products"), "final": ("linear", "network", "waves", "tree")}
REAL = {"development": ("diabetes",), "final": ("breast_cancer", "wine", "ACTG175.txt", "hillstrom.csv")}
LOGGERS = ("uniform", "mild", "sharp", "partial rule", "rule")
TRIAL_COLUMNS = {
    "ACTG175.txt": ["cd40", "age", "wtkg", "cd80", "karnof", "gender", "race", "symptom", "hemo", "homo", "drugs"],
    "hillstrom.csv": ["history", "recency", "mens", "womens", "newbie", "zip_code", "channel"],
}
DRIVERS, TRUTH_STEPS = 8, 2_000_000


def function(shape: str, rng: np.random.Generator, width: int) -> Function:
    """Of standardised columns, with a mean near 0 and a spread near 1."""
    slopes = rng.normal(size=width) * np.append(True, rng.random(width - 1) < 0.6)
    inner, shifts, outer = rng.normal(size=(width, 8)) / width**0.5, rng.normal(size=8), rng.normal(size=8)
    picks = rng.integers(width, size=8)
    bent: dict[str, Function] = {
        "linear": lambda x: x @ slopes,
        "additive": lambda x: np.sin(1.5 * x[:, picks[:3]] + shifts[:3]) @ outer[:3] + np.abs(x[:, picks[3]]),
        "products": lambda x: np.tanh(x[:, picks[0]]) * x[:, picks[1]] + (x[:, picks[2]] > shifts[0] / 2),
        "network": lambda x: np.maximum(2 * x @ inner + shifts, 0) @ outer,
        "waves": lambda x: np.cos(1.5 * x @ inner + 3 * shifts) @ outer,
        "tree": lambda x: outer[(x[:, picks[:3]] > shifts[:3] / 2) @ [1, 2, 4]],
    }
    sample = rng.normal(size=(2000, width))
    mean, spread, size = bent[shape](sample).mean(), bent[shape](sample).std() + 1e-9, np.linalg.norm(slopes)
    return lambda x: 0.7 * (bent[shape](x) - mean) / spread + 0.5 * x @ slopes / size


def real_covariates(name: str, trials: Path | None) -> np.ndarray:
    if name in TRIAL_COLUMNS and trials:
        frame = pd.read_csv(trials / name, sep=" " if name.endswith("txt") else ",")[TRIAL_COLUMNS[name]]
        table = pd.get_dummies(frame).to_numpy(float)
    else:
        table = getattr(datasets, f"load_{'wine' if name in TRIAL_COLUMNS else name}")().data
    return (table - table.mean(0)) / table.std(0)


@dataclass(frozen=True)
class Problem:
    seed: int
    shape: str
    steps: int
    rows: int
    columns: int
    logger: str
    choices: int  # 0 for continuous actions
    dimensions: int
    ends: str  # deadline, hazard or cut
    noise: str
    target: str
    effect: float  # the size of what actions change
    propensities: bool
    real: str
    trials: Path | None = None
    bonus: float = 0.0  # paid for the target's action

    @classmethod
    def draw(cls, family: str, index: int, trials: Path | None = None, **fixed: object) -> Problem:
        seed = index + 1_000_000 * (family == "final")
        rng = np.random.default_rng([seed, 0])

        def between(low: float, high: float) -> int:
            return round(np.exp(rng.uniform(np.log(low), np.log(high))))

        steps = [1, between(2, 5), between(6, 30), between(31, 200)][rng.choice(4, p=[0.4, 0.2, 0.2, 0.2])]
        drawn = {
            "shape": str(rng.choice(SHAPES[family])),
            "steps": steps,
            "rows": max(between(200, 100_000), 10 * steps),
            "columns": between(2, 100),
            "logger": str(rng.choice(LOGGERS)),
            "choices": int(rng.choice([0, 0, 2, 2, 3, 5])),
            "dimensions": int(rng.choice([1, 1, 2, 3])),
            "ends": str(rng.choice(["deadline", "hazard", "cut"])) if steps > 5 else "deadline",
            "noise": str(rng.choice(["normal", "normal", "binary", "skewed", "student"])),
            "target": str(rng.choice(["constant", "personal", "near"])),
            "effect": float(rng.choice([0, 0.2, 0.6])),
            "propensities": bool(rng.random() < 0.5),
            "real": str(rng.choice(REAL[family])) if rng.random() < 0.25 else "",
        }
        problem = cls(seed, trials=trials, **drawn | fixed)
        return replace(problem, columns=problem.table.shape[1]) if problem.real else problem

    @cached_property
    def table(self) -> np.ndarray:
        return real_covariates(self.real, self.trials)

    @property
    def gamma(self) -> float:
        return 1 - 2 / self.steps if self.ends == "cut" else 1.0 if self.seed % 2 else 0.99

    @property
    def drivers(self) -> int:
        return min(self.columns, DRIVERS)

    @cached_property
    def parts(self) -> dict:
        rng, width, count = np.random.default_rng([self.seed, 1]), self.drivers, self.choices or self.dimensions
        found: dict = {name: [function(self.shape, rng, width) for _ in range(count)] for name in ("effects", "logger")}
        found |= {name: function(self.shape, rng, width) for name in ("base", "drift", "region")}
        return found | {
            "target": [function("linear", rng, width) for _ in range(count)],
            "kinds": rng.choice(4, self.columns, p=[0.5, 0.15, 0.25, 0.1]) * (np.arange(self.columns) > 1),
            "mixing": rng.normal(size=(width, self.columns)) * (rng.random((width, self.columns)) < 0.15),
            "memory": rng.uniform(0.3, 0.95, 2),
            "pushes": rng.normal(size=(count, 2)) * 0.5 * self.effect,
            "levels": rng.normal(size=count),
            "units": 10 ** rng.uniform(-2, 3) * np.array([rng.normal() * 3, 1]),
            "confounding": rng.choice([0, 1.0]),
            "action": rng.integers(count) if self.choices else rng.uniform(-0.8, 0.8, count),
        }

    def _each(self, name: str, x: np.ndarray) -> np.ndarray:
        return np.column_stack([each(x) for each in self.parts[name]])

    def _mixed(self, normal: np.ndarray) -> np.ndarray:
        """Normal, skewed, binary and count columns."""
        forms = normal, (np.exp(0.7 * normal) - 1.28), 2.0 * (normal > 0.4) - 0.7, np.rint(normal).clip(-1, 2)
        return np.choose(self.parts["kinds"][: normal.shape[1]], forms)

    def _preferences(self, x: np.ndarray) -> np.ndarray:
        """They lean on the outcome's own drivers, as a clinician's would."""
        preferences = self._each("logger", x)
        preferences[:, 0] += self.parts["confounding"] * self.parts["base"](x)
        return preferences

    def logging(self, x: np.ndarray) -> np.ndarray:
        """Probabilities; or the centre and the half width of a uniform continuous action."""
        preferences, ruled = self._preferences(x), self.parts["region"](x)[:, None] > 0.8
        if not self.choices:
            lean, half = {"uniform": (0, 1), "mild": (0.2, 1), "sharp": (0.5, 0.5), "partial rule": (0.2, 1)}.get(
                self.logger, (0.7, 0)
            )
            return np.stack(
                [lean * np.tanh(preferences), half * ~(ruled & (self.logger == "partial rule")) + 0 * preferences]
            )
        greedy, mild = np.eye(self.choices)[preferences.argmax(1)], 0.3 / self.choices + 0.7 * softmax(preferences, 1)
        forms = (
            0 * mild + 1 / self.choices,
            mild,
            0.9 * greedy + 0.1 / self.choices,
            np.where(ruled, greedy, mild),
            greedy,
        )
        return forms[LOGGERS.index(self.logger)]

    def policy(self, observations: np.ndarray) -> np.ndarray:
        x, action = observations[:, : self.drivers].astype(float), self.parts["action"]
        own = self._each("target", x)
        if not self.choices:
            forms = {"constant": action + 0 * own, "personal": 0.7 * np.tanh(own)}
            return forms.get(self.target, self.logging(x)[0] + 0.15 * np.tanh(own))
        if self.target == "near":
            return 0.7 * self.logging(x) + 0.3 * np.eye(self.choices)[(self._preferences(x) + 0.3 * own).argmax(1)]
        return np.eye(self.choices)[own.argmax(1) if self.target == "personal" else np.full(len(x), action)]

    def mean_reward(self, x: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """In standard units. An action that the logging policy never takes there does harm."""
        effects, logging = self._each("effects", x) / 2 + self.parts["levels"], self.logging(x)
        if self.choices:
            gain, unseen = (effects * actions).sum(1), (actions * (logging == 0)).sum(1)
        else:
            gain = (effects * actions - actions**2 + np.sin(3 * actions) / 2).sum(1)
            unseen = (np.abs(actions - logging[0]) - logging[1]).clip(0).sum(1).clip(max=0.5) * 2
        mean = 0.8 * self.parts["base"](x) + self.effect * gain - 1.5 * unseen
        mean = expit(mean - 1) if self.noise == "binary" else mean
        return mean + (self.bonus and self.bonus * (self.policy(x) * actions).sum(1))

    def _play(self, rng: np.random.Generator, x: np.ndarray, logging: bool, cut: bool) -> Iterator[tuple]:
        """Yields each step of all episodes, with the chance that it is their last."""
        memory = self.parts["memory"]
        for step in range(self.steps if self.ends == "deadline" or (cut and self.ends == "cut") else 5 * self.steps):
            answer = self.logging(x) if logging else self.policy(x)
            if self.choices:
                chosen = (answer.cumsum(1)[:, :-1] < rng.random((len(x), 1))).sum(1)
                actions, chances = np.eye(self.choices)[chosen], answer[np.arange(len(x)), chosen]
            elif answer.ndim == 3:
                actions = answer[0] + answer[1] * rng.uniform(-1, 1, answer[0].shape)
                chances = 1 / (2 * answer[1]).prod(1).clip(1e-9)
            else:
                actions, chances = answer, np.ones(len(x))
            following = x.copy()
            if self.steps > 1:
                change = actions @ self.parts["pushes"] + 0.3 * np.tanh(self.parts["drift"](x))[:, None]
                following[:, :2] = memory * x[:, :2] + (1 - memory**2) ** 0.5 * (change + rng.normal(size=(len(x), 2)))
            ending = {"hazard": np.maximum(2 * expit(x[:, 0]) / self.steps, step + 1 == 5 * self.steps), "cut": 0}.get(
                self.ends, step + 1 == self.steps
            )
            yield x, actions, self.mean_reward(x, actions), following, chances, ending + np.zeros(len(x))
            x = following

    def _starts(self, rng: np.random.Generator, count: int, width: int) -> np.ndarray:
        if self.real:
            return self.table[rng.integers(len(self.table), size=count), :width]
        normal = rng.normal(size=(count, width))
        mixing = self.parts["mixing"][:, self.drivers : width]
        normal[:, self.drivers :] += normal[:, : self.drivers] @ mixing
        normal[:, self.drivers :] /= np.sqrt(1 + (mixing**2).sum(0))
        return self._mixed(normal)

    def rewards(self, rng: np.random.Generator, means: np.ndarray) -> np.ndarray:
        size, (shift, scale) = len(means), self.parts["units"]
        noise = {"skewed": rng.lognormal(size=size) - np.exp(0.5), "student": rng.standard_t(3, size)}
        drawn = (
            rng.random(size) < means if self.noise == "binary" else means + noise.get(self.noise, rng.normal(size=size))
        )
        return shift + scale * drawn

    def log(self) -> offrl.Dataset:
        rng, count = np.random.default_rng([self.seed, 2]), self.rows // self.steps
        starts, alive, steps = self._starts(rng, count, self.columns), np.ones(count, bool), []
        for x, actions, means, following, chances, ending in self._play(rng, starts[:, : self.drivers], True, True):
            ended = rng.random(count) < ending
            step = np.arange(count), x, actions, self.rewards(rng, means), following, ended, chances
            steps.append([column[alive] for column in step])
            alive = alive & ~ended
        columns = [np.concatenate(column) for column in zip(*steps, strict=True)]
        who, x, actions, rewards, following, ended, chances = (
            each[np.argsort(columns[0], kind="stable")] for each in columns
        )
        states, later = (np.hstack([part, starts[who, self.drivers :]], dtype=np.float32) for part in (x, following))
        known = self.propensities and (self.choices or "rule" not in self.logger)
        return offrl.Dataset.from_arrays(
            *(states, actions.argmax(1) if self.choices else actions, rewards, later, ended),
            truncations=(np.diff(who, append=count) > 0) & ~ended,
            propensities=chances if known else None,
            action_space=Discrete(self.choices) if self.choices else Box(-2, 2, (self.dimensions,)),
        )

    def value(self, logging: bool = False) -> float:
        """By simulation, without the rewards' noise, and from the same random numbers for every policy."""
        rng, (shift, scale) = np.random.default_rng([self.seed, 3]), self.parts["units"]
        count = min(
            TRUTH_STEPS // (self.steps * (1 if self.ends == "deadline" else 3)), 40 * self.rows // self.steps + 2000
        )
        total, weights = 0.0, np.ones(count)
        for _, _, means, _, _, ending in self._play(rng, self._starts(rng, count, self.drivers), logging, False):
            total, weights = total + weights @ (shift + scale * means) / count, weights * self.gamma * (1 - ending)
            if weights.mean() < 1e-4:
                break
        return float(total)

    def oracle(self, data: offrl.Dataset) -> np.ndarray:
        """For one step, the scores of AIPW with the true nuisances."""
        x, (shift, scale) = data.observations[:, : self.drivers].astype(float), self.parts["units"]
        each = [self.mean_reward(x, np.tile(action, (len(x), 1))) for action in np.eye(self.choices)]
        means, probs, taken = shift + scale * np.column_stack(each), self.policy(x), (np.arange(len(x)), data.actions)
        return (probs * means).sum(1) + probs[taken] / self.logging(x)[taken] * (data.rewards - means[taken])
