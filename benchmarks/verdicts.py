"""How often `auto` says "better", for policies that are no better than the logged one and for ones that are."""

import argparse
from dataclasses import replace

import known_tasks
import numpy as np

import offrl_torch as offrl
from offrl_torch.envs import lures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=100)
    seeds = range(parser.parse_args().datasets)
    print('| task | policy | "better" |\n|---|---|---|')
    for name in ("random", "gridworld", "sepsis"):
        family = known_tasks.family(name)
        logs = [family.log(family.sizes[1], seed, "near") for seed in seeds]

        def judge(share: float, family: known_tasks.Family = family, logs: list = logs) -> list[offrl.Estimate]:
            return [offrl.evaluate(family.blend(share), data, gamma=family.gamma) for data in logs]

        shares = np.linspace(0, 1, 101)[1:]
        gains = np.array([family.value(family.blend(share)) for share in shares]) - family.value(family.blend(0))
        share = 0.2
        for _ in range(2):  # the standard error depends on the policy
            error = np.std([found.difference.value for found in judge(share)])
            share = shares[min(np.searchsorted(gains, 4 * error), len(shares) - 1)]
        for label, chosen in (("the logged one", 0.0), ("better by four standard errors", share)):
            print(
                f"| {name} | {label} | {np.mean([found.verdict == 'better' for found in judge(chosen)]):.0%} |",
                flush=True,
            )

    mdp = replace(lures(np.zeros(10), stages=10), start=np.append(np.full(10, 0.1), 0))  # no action matters
    for label, independent in (
        ("FQI, on its held-out episodes", False),
        ("FQI, judged on its training episodes too", True),
    ):
        verdicts = []
        for seed in seeds:
            data = offrl.Dataset.from_arrays(**mdp.log(np.full((11, 10), 0.1), 1000, 200, seed))
            verdicts.append(offrl.evaluate(offrl.FQI(data).fit(), data, independent=independent).verdict)
        print(f"| actions without effect | {label} | {np.mean(np.equal(verdicts, 'better')):.0%} |", flush=True)


if __name__ == "__main__":
    main()
