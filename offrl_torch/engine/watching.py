"""A run and the person watching it: the progress bar, TensorBoard curves and Ctrl-C."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from offrl_torch import storage


@contextmanager
def progress_bar(name: str, done: int, total: int, shown: bool | None) -> Iterator[Callable[[int, str], None]]:
    """Gives a function to call with the number of updates made and a note. It is cheap enough for every update."""
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter if shown is None else shown):
        yield lambda done, note: None
        return
    parts = name, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "left", TextColumn("{task.description}")
    with Progress(*parts, console=console, auto_refresh=False) as bar:
        task, drawn_at = bar.add_task("", total=total, completed=done), 0.0

        def show(done: int, note: str) -> None:
            nonlocal drawn_at
            if note or done == total or time.monotonic() - drawn_at > 0.5:
                bar.update(task, completed=done, description=note, refresh=True)
                drawn_at = time.monotonic()

        yield show


def curve_writer(folder: Path, done: int, hparams: dict[str, Any]) -> Callable[[dict[str, float], int], None]:
    """TensorBoard drops what an earlier process logged after step `done`, so no step shows twice.

    It reads files in the order of their names. SummaryWriter names them by the clock, which two machines may disagree
    on, and writes from a thread, which hides a full disk.
    """
    from tensorboard.compat.proto.event_pb2 import Event, SessionLog  # only runs with a folder need these
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb
    from tensorboard.summary.writer.record_writer import RecordWriter

    earlier = [int(path.name.split(".")[3]) + 1 for path in folder.glob("events.out.tfevents.[0-9]*")]
    path = folder / f"events.out.tfevents.{max([int(time.time()), *earlier])}.{os.getpid()}"

    def append(**event: Any) -> None:
        with storage.naming(path), path.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **event).SerializeToString())

    def write(curves: dict[str, float], step: int) -> None:
        append(step=step, summary={"value": [{"tag": name, "simple_value": value} for name, value in curves.items()]})

    append(file_version="brain.Event:2")
    append(step=done + 1 if done else 0, session_log={"status": SessionLog.START})
    shown = {name: value if isinstance(value, int | float) else str(value) for name, value in hparams.items()}
    append(summary=hparams_pb(shown))
    return write


@contextmanager
def stop_requests(enabled: bool) -> Iterator[list[int]]:
    """Notes Ctrl-C and SIGTERM in a list, so that the loop can stop between updates. A second one stops at once."""
    received: list[int] = []

    def note(number: int, frame: FrameType | None) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    handled = (
        (signal.SIGINT, signal.SIGTERM) if enabled and threading.current_thread() is threading.main_thread() else ()
    )
    before = {number: signal.signal(number, note) for number in handled}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
