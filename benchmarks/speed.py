"""Updates a second beside d3rlpy, TorchRL and JAX, and against the machine's matrix-multiply limit.

A race's contestants are separate processes that take turns, so that a busy moment slows them all. Start-up is the
time from launch to the first few updates, with an empty compile cache. Run it on a quiet machine.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from typing import NamedTuple

import peers
import torch

from offrl_torch.nets.ensembles import cpu_has_bf16

ROWS = 1_000_000
SCALED = ["td3bc", "rebrac", "iql", "cql", "fqe", "bc"]


class Entry(NamedTuple):
    label: str
    worker: str
    option: str
    rows: int = ROWS


def ours(label: str = "offrl_torch", rows: int = ROWS, **settings: object) -> Entry:
    return Entry(label, "ours", json.dumps(settings), rows)


def both_ways(peer: str) -> list[Entry]:
    return [Entry(f"{peer} {option}", f"peer_{peer}", option) for option in ("eager", "compile")]


def races() -> dict[str, tuple[str, list[Entry]]]:
    limits = [Entry(f"limit {name}", "matmul", name, 1) for name in ["fp32", "onednn", *["bf16"] * cpu_has_bf16()]]
    usual = [ours(), ours("offrl_torch uncompiled", compile=False), *both_ways("d3rlpy")]
    fp32 = [ours("offrl_torch fp32", precision="fp32")] * cpu_has_bf16()
    sizes = [ours(f"{rows:,} rows", rows, steps=100_000) for rows in (100_000, 10_000_000)]
    return {
        "bc": ("bc", [*usual, ours("offrl_torch 100,000 steps", steps=100_000)]),
        "td3bc": ("td3bc", [*usual, *fp32, *both_ways("torchrl"), Entry("jax", "peer_jax", "jit"), *limits]),
        "iql": ("iql", [*usual, *both_ways("torchrl")]),
        **{algo: (algo, usual) for algo in ("cql", "cql-discrete", "fqe")},
        **{f"{algo}-scaling": (algo, sizes) for algo in SCALED},
    }


def cuda_races() -> dict[str, tuple[str, list[Entry]]]:
    """A default budget would end before a turn did."""
    usual = [ours(steps=10**7), ours("offrl_torch compiled", steps=10**7, compile=True), *both_ways("d3rlpy")]
    more = {"td3bc": [Entry("jax", "peer_jax", "jit")]}
    return {algo: (algo, usual + more.get(algo, [])) for algo in ("bc", "td3bc", "iql", "cql", "cql-discrete", "fqe")}


def answer(process: subprocess.Popen[str]) -> dict[str, float]:
    for line in process.stdout or ():
        if line.startswith("race "):
            return json.loads(line.removeprefix("race "))
    raise RuntimeError(f"{process.args} failed")


def run(algo: str, entries: list[Entry], turns: int, seconds: float) -> dict[str, dict[str, float]]:
    with ExitStack() as stack:
        processes, found = {}, {}
        for entry in entries:
            peer = entry.worker.removeprefix("peer_")
            python = peers.python(peer) if peer in peers.REQUIREMENTS else sys.executable
            command = [python, peers.HERE / "workers" / f"{entry.worker}.py", algo, str(entry.rows), entry.option]
            env = os.environ | {"TORCHINDUCTOR_CACHE_DIR": stack.enter_context(tempfile.TemporaryDirectory())}
            began = time.perf_counter()
            process = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            answer(stack.enter_context(process))
            processes[entry.label], found[entry.label] = process, {"start_up": time.perf_counter() - began}
        samples: dict[str, list[dict[str, float]]] = {label: [] for label in processes}
        for _ in range(turns):
            for label, process in processes.items():
                print(seconds, file=process.stdin, flush=True)
                samples[label].append(answer(process))
    for label, taken in samples.items():
        found[label]["rate"] = statistics.median(sample["rate"] for sample in taken)
        found[label]["gflops"] = statistics.mean(sample["gflops"] for sample in taken)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", help=f"some of {', '.join(races())}; by default, all")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0, help="of one turn")
    options = parser.parse_args()
    every = races() if options.device == "cpu" else cuda_races()
    os.environ |= {"RACE_DEVICE": options.device, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    if options.device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    else:
        print(torch.cuda.get_device_name(), end=", ")
    cpu = torch.cpu.get_capabilities()
    print(
        f"{cpu.get('cpu_name')}, {torch.get_num_threads()} threads, bf16: {cpu_has_bf16()}, torch {torch.__version__}\n"
    )
    print("| race | contestant | updates/s | GFLOP/s | start-up, s |\n|---|---|---|---|---|")
    for name in options.races or every:
        for label, found in run(*every[name], options.turns, options.seconds).items():
            rate = "" if label.startswith("limit") else f"{found['rate']:.1f}"
            gflops = f"{found['gflops']:.0f}" if found["gflops"] else ""
            print(f"| {name} | {label} | {rate} | {gflops} | {found['start_up']:.0f} |", flush=True)


if __name__ == "__main__":
    main()
