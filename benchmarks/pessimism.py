"""What pessimism is for: partial coverage and noisy rewards, with every learner at its defaults.

In each of three states the logs mostly take a poor action, sometimes a good one, and each of twenty mediocre ones
about twice. The best action of all is never logged. Regret is against the best covered policy, as a share of its value.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib import pyplot

import offrl_torch as offrl
from offrl_torch.envs import TabularMDP, lures

LEARNERS = ["BC", "FQI", "PSPI", "PEVI", "ModelBased", "BiLevel"]
RARE, RARE_COUNT, GAMMA = 20, 2, 0.99
EPISODES, SIZES = 1000, [300, 1000, 3000, 10_000, 30_000]
GRADED = [1.0, 0.98, 0.96, 0.92, 0.84]  # with one good action regret soon reaches 0, which shows no rate


def task(episodes: int, covered: list[float]) -> tuple[TabularMDP, np.ndarray]:
    """The common action pays 0.5. A quarter of the logs go to actions that pay `covered`, the first of them 1."""
    mdp, rare = lures(np.array([0.5, *covered, *[0.3] * RARE, 2.0])), RARE_COUNT / (1.25 * episodes)
    common = (1 - RARE * rare) * np.array([0.75, *[0.25 / len(covered)] * len(covered)])
    return mdp, np.tile([*common, *[rare] * RARE, 0], (len(mdp.start), 1))


def regrets(name: str, episodes: int, covered: list[float], datasets: int) -> np.ndarray:
    mdp, behaviour = task(episodes, covered)
    best, found = mdp.value(np.eye(behaviour.shape[1])[[1] * len(mdp.start)], GAMMA), []
    for seed in range(datasets):
        data = offrl.Dataset.from_arrays(**mdp.log(behaviour, episodes, 100, seed))
        policy = getattr(offrl, name)(data, gamma=GAMMA, device="cpu").fit(progress=False)
        found.append(1 - mdp.value(policy.probs(np.arange(len(mdp.start))), GAMMA) / best)
    return np.array(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("learners", nargs="*", default=LEARNERS)
    parser.add_argument("--datasets", type=int, default=100)
    parser.add_argument("--plot", type=Path, default=Path("docs/figures/pessimism.svg"))
    options = parser.parse_args()
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    print("| learner | within 5% | mean regret | exponent of n |\n|---|---|---|---|")
    for place, name in enumerate(options.learners):
        fixed = regrets(name, EPISODES, [1.0], options.datasets)
        falling = [regrets(name, size, GRADED, options.datasets // 5).mean() for size in SIZES]
        slope = np.polyfit(np.log(SIZES), np.log(falling), 1)[0]
        print(f"| {name} | {(fixed <= 0.05).sum()} of {len(fixed)} | {fixed.mean():.1%} | {slope:.2f} |", flush=True)
        left.scatter(place + np.linspace(-0.3, 0.3, len(fixed)), 100 * fixed, s=6)
        right.loglog(SIZES, 100 * np.array(falling), marker="o", label=name)
    left.axhline(5, color="grey", linestyle=":")
    left.set_xticks(range(len(options.learners)), options.learners, rotation=30)
    left.set(ylabel="regret, %", title=f"each dataset of {EPISODES:,} episodes")
    right.loglog(SIZES, 400 / np.sqrt(SIZES), color="grey", linestyle=":", label="1/√n")
    right.set(xlabel="episodes", ylabel="mean regret, %", title="five good actions, close in value")
    figure.legend(loc="outside right center")
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, metadata={"Date": None})


if __name__ == "__main__":
    main()
