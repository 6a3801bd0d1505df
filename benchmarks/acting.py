"""Microseconds for one observation's action, beside d3rlpy's `predict`, on one thread. Also `offrl --help`."""

import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable

import numpy as np
import onnxruntime
import peers
import torch

import offrl_torch as offrl

PEER = """
import timeit, d3rlpy, numpy as np
algo = d3rlpy.algos.{config}().create()
algo.create_impl((17,), 6)
row = np.zeros((1, 17), "f")
print(1e4 * min(timeit.repeat(lambda: algo.predict(row), number=100, repeat=200)))
"""


def microseconds(call: Callable[[], object]) -> float:
    return 1e4 * min(timeit.repeat(call, number=100, repeat=200))


def row(learner: str, discrete: bool, folder: str) -> list[str]:
    rng = np.random.default_rng(0)
    states = rng.normal(size=(2000, 17)).astype("f")
    actions = rng.integers(6, size=2000) if discrete else np.tanh(states[:, :6])
    policy = getattr(offrl, learner)(
        offrl.Dataset.from_arrays(states, actions, states[:, 0], states, np.ones(2000))
    ).fit(1000)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(offrl.export(policy, f"{folder}/{learner}{discrete}.onnx"), options)
    script = PEER.format(config="DiscreteCQLConfig" if discrete else "TD3PlusBCConfig")
    peer = subprocess.check_output([peers.python("d3rlpy"), "-c", script], env=os.environ | {"OMP_NUM_THREADS": "1"})
    times = (
        microseconds(lambda: policy.act(states[0])),
        microseconds(lambda: session.run(None, {"observations": states[:1]})),
    )
    return [
        f"{learner}, {'discrete' if discrete else 'continuous'}",
        *(f"{each:.0f}" for each in (*times, float(peer.split()[-1]))),
    ]


def main() -> None:
    torch.set_num_threads(1)
    print("| policy | `act` | its ONNX export | d3rlpy's `predict` |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for learner, discrete in (("TD3BC", False), ("CQL", True), ("PSPI", False), ("PSPI", True)):
            print("|", " | ".join(row(learner, discrete, folder)), "|", flush=True)
    command = [sys.executable, "-c", "from offrl_torch.cli import main; main()", "--help"]
    print(f"offrl --help: {min(timeit.repeat(lambda: subprocess.check_output(command), number=1)):.2f} s")


if __name__ == "__main__":
    main()
