"""d3rlpy's FQE and SCOPE-RL's estimators on one dataset: peer_estimates.py ARRAYS.npz GAMMA STEPS DEVICE.

It prints JSON. d3rlpy's default settings make 100 backups in 10,000 updates, too few for these horizons, so its
target network is renewed every 10 updates and its learning rate is 0.001. Observations and rewards are scaled for it.
"""

import json
import sys
import time

import d3rlpy
import numpy as np
import torch
from scope_rl.ope import discrete as scope

path, gamma, steps, device = sys.argv[1], float(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
log, rng = dict(np.load(path)), np.random.default_rng(0)
observations, actions, answers = log["observations"], log["actions"], log["answers"]
discrete, firsts = actions.dtype.kind == "i", np.append(0, np.flatnonzero(log["ends"])[:-1] + 1)
if observations.dtype.kind == "i":
    states = np.eye(observations.max() + 1, dtype=np.float32)[observations]
else:
    states = ((observations - observations.mean(0)) / (observations.std(0) + 1e-6)).astype(np.float32)
unit = np.sqrt(np.mean(log["rewards"] ** 2)) * np.sqrt(1 / (1 - gamma * (1 - log["terminations"].mean())))
rows = {state.tobytes(): row for row, state in enumerate(states)}


def target(batch: torch.Tensor) -> torch.Tensor:
    """After a terminal step d3rlpy passes zeros, whose action does not matter."""
    given = answers[[rows.get(state.tobytes(), 0) for state in batch.cpu().numpy()]]
    chosen = (rng.random((len(given), 1)) > given.cumsum(1)[:, :-1]).sum(1) if discrete else given.astype(np.float32)
    return torch.as_tensor(chosen, device=batch.device)


def q_values(fqe: d3rlpy.ope.FQE, at: np.ndarray) -> np.ndarray:
    tried = [np.full(len(at), action) for action in range(answers.shape[1])] if discrete else [answers[at]]
    return unit * np.stack([fqe.predict_value(states[at], action) for action in tried], 1)


d3rlpy.seed(0)
size = {"action_size": answers.shape[1]}
data = d3rlpy.dataset.MDPDataset(
    states, actions, log["rewards"] / unit, log["terminations"], log["ends"] & ~log["terminations"], **size
)
policy = (d3rlpy.algos.DQNConfig if discrete else d3rlpy.algos.DDPGConfig)().create(device)
policy.build_with_dataset(data)
policy.impl.predict_best_action = target
config = d3rlpy.ope.FQEConfig(gamma=gamma, learning_rate=1e-3, target_update_interval=10, batch_size=256)
fqe = (d3rlpy.ope.DiscreteFQE if discrete else d3rlpy.ope.FQE)(policy, config, device)
fqe.build_with_dataset(data)
curve, seconds = [], 0.0
for _ in range(10):
    began = time.perf_counter()
    for _ in range(steps // 10):
        fqe.update(data.sample_transition_batch(256))
    seconds += time.perf_counter() - began
    curve.append([seconds, float((q_values(fqe, firsts) * (answers[firsts] if discrete else 1)).sum(1).mean())])
found = {"d3rlpy FQE": {"value": curve[-1][1], "curve": curve}}

if discrete:  # SCOPE-RL needs episodes of one length, so each is padded with steps that change nothing
    lengths = np.diff(firsts, append=len(states))
    real = (np.arange(lengths.max()) < lengths[:, None]).ravel()

    def padded(values: np.ndarray, filler: float | np.ndarray) -> np.ndarray:
        whole = np.full((len(real), *values.shape[1:]), filler, values.dtype)
        whole[real] = values
        return whole

    every = np.array_split(np.arange(len(states)), 1 + len(states) // 8192)
    inputs = {
        "step_per_trajectory": int(lengths.max()),
        "action": padded(actions, 0),
        "reward": padded(log["rewards"], 0),
        "pscore": padded(log["propensities"], 1),
        "evaluation_policy_action_dist": padded(answers, np.eye(answers.shape[1])[0]),
        "state_action_value_prediction": padded(np.concatenate([q_values(fqe, at) for at in every]), 0),
        "gamma": gamma,
    }
    for name, method in {
        "PDIS": scope.PerDecisionImportanceSampling,
        "SNPDIS": scope.SelfNormalizedPDIS,
        "DR": scope.DoublyRobust,
        "SNDR": scope.SelfNormalizedDR,
    }.items():
        lower, upper = list(method().estimate_interval(**inputs, n_bootstrap_samples=500, random_state=0).values())[1:]
        found[f"SCOPE-RL {name}"] = {
            "value": float(method().estimate_policy_value(**inputs)),
            "lower": lower,
            "upper": upper,
        }
print(json.dumps(found))
