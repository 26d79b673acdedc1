"""Writes random checkpoints ahead of their use, as far as a folder has room, and stops while something is timed."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

# A shard's hash is one thread's work, so one small model leaves most cores idle.
WRITERS = 4
# Left free for the programs, where the folder is in memory.
SPARE_BYTES = 16e9


def room_in(folder: Path) -> float:
    free = float(shutil.disk_usage(folder).free)
    if folder.resolve().is_relative_to("/dev/shm"):
        return min(free, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") - SPARE_BYTES)
    return free


class Checkpoints:
    """`sizes` has each model's bytes, in the order of use. `synth` is `hunch synth` with any flags."""

    def __init__(self, synth: Sequence[str | Path], sizes: dict[str, float], scratch: Path) -> None:
        self.synth, self.sizes, self.waiting = synth, sizes, list(sizes)
        self.capacity = self.room = room_in(scratch)
        self.root = Path(tempfile.mkdtemp(prefix="hunch-", dir=scratch))
        self.changed = threading.Condition()
        self.running: set[subprocess.Popen[str]] = set()
        self.is_closed = False
        self.writers, self.remover = ThreadPoolExecutor(WRITERS), ThreadPoolExecutor(1)
        self.written: dict[str, Future[None]] = {name: self.writers.submit(self.write, name) for name in sizes}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.changed:
            self.is_closed = True
            self.changed.notify_all()
            self.signal(signal.SIGKILL)
        self.writers.shutdown()
        self.remover.shutdown()
        shutil.rmtree(self.root)

    def signal(self, number: int) -> None:
        for process in self.running:
            process.send_signal(number)

    def run(self, *command: str | Path) -> None:
        with self.changed:
            if self.is_closed:
                return
            process = subprocess.Popen(["nice", *command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            self.running.add(process)
        said = process.communicate()[0]
        with self.changed:
            self.running.remove(process)
        if process.returncode != 0:
            raise RuntimeError(said.strip() or f"{command[0]} ended with status {process.returncode}")

    def write(self, name: str) -> None:
        size = self.sizes[name]
        is_too_large = size > self.capacity
        with self.changed:
            self.changed.wait_for(
                lambda: self.is_closed or self.waiting[0] == name and (is_too_large or size <= self.room)
            )
            self.waiting.remove(name)
            self.room -= 0 if is_too_large else size
            self.changed.notify_all()
        if is_too_large:
            raise RuntimeError(f"it takes {size / 1e9:.0f} GB, and {self.root.parent} has {self.capacity / 1e9:.0f}")
        self.run(*self.synth, "--like", name, "--out", self.root / name)

    def remove(self, name: str) -> None:
        try:
            self.run("rm", "-rf", self.root / name)
        finally:
            with self.changed:
                self.room += self.sizes[name] if self.sizes[name] <= self.capacity else 0
                self.changed.notify_all()

    @contextlib.contextmanager
    def folder(self, name: str) -> Iterator[Path]:
        """Waits for it, and removes it afterwards."""
        try:
            self.written[name].result()
            yield self.root / name
        finally:
            self.remover.submit(self.remove, name)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        with self.changed:
            self.signal(signal.SIGSTOP)
            try:
                yield
            finally:
                self.signal(signal.SIGCONT)
