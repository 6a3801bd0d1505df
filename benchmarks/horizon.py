"""The curse of horizon: relative error as the horizon 1/(1 − γ) grows, on a ring of five states.

Action 1 moves on and pays about 1, and action 0 moves back. The logs take action 1 four times in ten, and the
target eight times. Each dataset has 100 episodes of five horizons.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib import pyplot

import offrl_torch as offrl
from offrl_torch.envs import TabularMDP

HORIZONS, METHODS = [10, 30, 100, 300, 1000], ["is", "wpdis", "mql", "mwl"]


def ring() -> TabularMDP:
    moves = np.stack([0.9 * np.roll(np.eye(5), step, 1) + 0.1 * np.eye(5) for step in (-1, 1)], 1)
    rewards = np.outer(np.linspace(0.5, 1.5, 5), [0, 1])[:, :, None].repeat(5, 2)
    return TabularMDP(moves, rewards, np.zeros(5, bool), np.eye(5)[0], reward_noise=0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=10)
    parser.add_argument("--plot", type=Path, default=Path("docs/figures/horizon.svg"))
    options, mdp, target = parser.parse_args(), ring(), np.tile([0.2, 0.8], (5, 1))
    errors = np.zeros((len(HORIZONS), options.datasets, len(METHODS)))
    for place, seed in np.ndindex(errors.shape[:2]):
        gamma = 1 - 1 / HORIZONS[place]
        data = offrl.Dataset.from_arrays(**mdp.log(np.tile([0.6, 0.4], (5, 1)), 100, 5 * HORIZONS[place], seed))
        values = [offrl.evaluate(lambda states: target[states], data, name, gamma=gamma).value for name in METHODS]
        errors[place, seed] = np.array(values) / mdp.value(target, gamma) - 1
    rms = np.sqrt(np.mean(errors**2, 1))
    print(f"| horizon | {' | '.join(METHODS)} |\n|{'---|' * (1 + len(METHODS))}")
    for horizon, row in zip(HORIZONS, rms, strict=True):
        print(f"| {horizon} | {' | '.join(f'{error:.1%}' for error in row)} |")
    figure, axes = pyplot.subplots(figsize=(6, 3.6), layout="constrained")
    for name, column, style in zip(METHODS, rms.T, ("o-", "s-", "^-", "x--"), strict=True):
        axes.loglog(HORIZONS, 100 * column, style, label=name)
    axes.axhline(10, color="grey", linestyle=":")
    axes.set(xlabel="horizon, 1/(1 − γ)", ylabel="root mean square error, % of the value")
    axes.legend()
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, metadata={"Date": None})


if __name__ == "__main__":
    main()
