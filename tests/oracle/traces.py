"""One forked pass of random tokens, and the residual that hunch computes for it between the layers."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import masks
import numpy
import torch
from model_files import ModelFiles
from torch import Tensor

# A state and its questions, cut across DeltaNet's chunks of 64.
STATE_ROWS = 171
QUESTION_ROWS = (67, 33, 17, 9, 3)


class Fork:
    """The pass, and the same rows as one whole prompt a question, padded at the end."""

    def __init__(self, files: ModelFiles) -> None:
        vocabulary, device = files.config("eager").vocab_size, files.device
        self.rows = STATE_ROWS + sum(QUESTION_ROWS)
        self.tokens = torch.randint(vocabulary, (self.rows,), generator=torch.Generator().manual_seed(0))
        # As in every prompt; a model gives this row activations far above the others'.
        self.tokens[0] = files.added_token("<|im_start|>")
        longest = STATE_ROWS + max(QUESTION_ROWS)
        lengths = STATE_ROWS + torch.tensor(QUESTION_ROWS)
        is_real = torch.arange(longest) < lengths.unsqueeze(1)
        is_own = is_real.clone()
        is_own[1:, :STATE_ROWS] = False

        # The pass's row behind each place of each prompt, and the reverse.
        sources = torch.zeros_like(is_real, dtype=torch.long)
        sources[is_own] = torch.arange(self.rows)
        sources[:, :STATE_ROWS] = torch.arange(STATE_ROWS)
        self.sources = sources.to(device)
        self.places = is_own.flatten().nonzero().flatten().to(device)
        self.reads = (STATE_ROWS + torch.tensor(QUESTION_ROWS).cumsum(0) - 1).to(device)
        self.visible = (masks.visible("prefix_bidir", STATE_ROWS, longest) & is_real.unsqueeze(1)).to(device)

    def as_json(self) -> str:
        state, *questions = (part.tolist() for part in self.tokens.split([STATE_ROWS, *QUESTION_ROWS]))
        return json.dumps({"state": state, "questions": questions})


@dataclass
class Trace:
    """What `hunch trace` wrote."""

    device: dict[str, Any]
    # Each layer's input, `[layers, rows, hidden]`.
    inputs: Tensor
    # The last layer's output in the rows that are read, `[reads, hidden]`.
    output: Tensor
    logits: Tensor


def run_traces(command: list[str], folder: Path, precisions: list[str], fork: Fork, scratch: Path) -> dict[str, Trace]:
    """Runs `command`, which is `hunch trace` and its flags, for all precisions at once."""
    (scratch / "pass.json").write_text(fork.as_json())
    runs = {}
    for precision in precisions:
        arguments = ["--precision", precision, str(folder), str(scratch / "pass.json"), str(scratch / precision)]
        runs[precision] = subprocess.Popen([*command, *arguments], stdout=subprocess.PIPE, text=True)
    reports = {precision: run.communicate()[0] for precision, run in runs.items()}

    traces = {}
    for precision, run in runs.items():
        if run.returncode != 0:
            raise SystemExit(f"error: hunch trace failed for {precision}, with status {run.returncode}")
        report = json.loads(reports[precision])
        ran = "w4a8-two-terms" if report["device"]["way"] == "two-nvfp4-terms" else report["device"]["precision"]
        if ran != precision:
            raise SystemExit(f"error: {precision} was asked for, but hunch ran {ran}")
        tensors = {
            name: torch.from_numpy(numpy.fromfile(scratch / precision / f"{name}.f32", dtype="<f4")).view(shape)
            for name, shape in report["shapes"].items()
        }
        traces[precision] = Trace(report["device"], **tensors)
    return traces
