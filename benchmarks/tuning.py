"""What `tune` loses by choosing from the logs, against a simulator's choice among the same candidates.

    python benchmarks/tuning.py random gridworld sepsis --datasets 20
    python benchmarks/tuning.py cartpole-mixed pendulum-mixed local/hopper/mixed-v0

A tabular family has exact values. Any other task is one dataset, and a value there is the mean discounted return of
rollouts. The loss is a share of the range of the candidates' values.
"""

import argparse
from collections.abc import Callable, Iterator

import known_tasks
import numpy as np

import offrl_torch as offrl

TABULAR = ("random", "gridworld", "sepsis")
Problem = tuple[offrl.Dataset, float, Callable[[offrl.Policy], float], float]  # data, γ, true values, the logger's


def problems(name: str, datasets: int, episodes: int) -> Iterator[Problem]:
    if name not in TABULAR:
        data, gamma = offrl.load_dataset(name), 0.99
        logged = (data.rewards * gamma**data.row_steps).sum() / data.num_episodes
        yield (
            data,
            gamma,
            lambda policy: offrl.rollout(policy, data.env.make(), episodes).discounted(gamma).mean(),
            logged,
        )
        return
    family = known_tasks.family(name)
    for seed in range(datasets):
        data = family.log(family.sizes[seed % len(family.sizes)], seed, "near")
        yield data, family.gamma, lambda policy: family.value(policy.probs), family.value(family.blend(0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--datasets", type=int, default=20, help="of a tabular family")
    parser.add_argument("--episodes", type=int, default=50, help="rollouts behind a true value")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    print("| task | datasets | mean loss | a blind pick's | called better | of those, truly worse | interval holds |")
    print("|---" * 7 + "|")
    for name in options.tasks:
        rows = []
        for data, gamma, value, logged in problems(name, options.datasets, options.episodes):
            tuning = offrl.tune(data, gamma=gamma, workers=options.workers)
            values = {candidate: value(policy) for candidate, policy in tuning.policies.items()}
            losses = (max(values.values()) - np.array([*values.values()])) / (np.ptp([*values.values()]) or 1)
            chosen, better = values[tuning.best], tuning.verdict == "better"
            holds = tuning.estimate.lower <= chosen <= tuning.estimate.upper
            rows.append([losses[0], losses.mean(), better, better and chosen < logged, holds])
            if name not in TABULAR:
                print(name, {each: (round(values[each], 1), round(tuning.scores[each], 1)) for each in values})
        shares, counts = np.mean(rows, 0)[:2], np.sum(rows, 0)[2:]
        cells = [name, len(rows), *(f"{each:.1%}" for each in shares), *(f"{each:.0f}" for each in counts)]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
