"""Command-line flags that each have a variable."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not 1 or more")
    return int(text)


def positives(text: str) -> list[int]:
    return [positive(part) for part in text.split(",")]


class Options(argparse.ArgumentParser):
    def __init__(self, description: str | None, prefix: str) -> None:
        super().__init__(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
        self.prefix = prefix
        self.flag("--binary", Path, "target/release/hunch", "the hunch to start", "HUNCH_BIN")
        self.flag("--out", Path, None, "a file for the results, as JSON")

    def flag(self, name: str, kind: Callable[[str], Any], default: Any, meaning: str, variable: str = "") -> None:
        variable = variable or self.prefix + name[2:].upper().replace("-", "_")
        note = f"[env: {variable}]" + ("" if default is None else f" [default: {default}]")
        self.add_argument(name, type=kind, default=os.environ.get(variable, default), help=f"{meaning} {note}")
