"""One job of a sweep or a tuning, as a process: python -m offrl_torch.cli.job JSON."""

import importlib
import json
import signal
import sys
import traceback
from pathlib import Path
from typing import NamedTuple

INTERRUPTED = 130


class Job(NamedTuple):
    name: str
    command: str  # the module of cli whose `work` does it
    arguments: list[str]

    def run(self, folder: Path, threads: int) -> int:
        """Gives an exit status. After a failure, the last line printed is the cause."""
        from offrl_torch.engine import workers

        try:
            with workers.working(threads, folder / workers.SHARED):
                importlib.import_module(f"offrl_torch.cli.{self.command}").work(self.name, self.arguments)
        except Exception as error:  # whatever ends one job must not end the others
            traceback.print_exc()
            print(" ".join(str(error).split()) or type(error).__name__, file=sys.stderr, flush=True)
            return 1
        return 0


if __name__ == "__main__":
    if hasattr(signal, "SIGUSR2"):  # Slurm's warning of a pre-emption is for the launcher, which then stops this job
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    sys.argv[0], (job, folder, threads) = "offrl", json.loads(sys.argv[1])
    try:
        sys.exit(Job(*job).run(Path(folder), threads))
    except KeyboardInterrupt as interrupt:
        print(f"interrupted: {interrupt}", file=sys.stderr)
        sys.exit(INTERRUPTED)
