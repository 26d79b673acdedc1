"""The CPU's `bf16` is at most twice as far from FP32 as transformers is in BF16."""

import json
import subprocess

import pytest
import samples
import torch
from families import FAMILIES

REQUESTS = [samples.TICKET, samples.SINGLE, samples.LONG]


def logits_of(probabilities):
    """Every question's log-probabilities less their mean, side by side."""
    logarithms = [
        torch.tensor(question, dtype=torch.float64).log() for request in probabilities for question in request
    ]
    return torch.cat([each - each.mean() for each in logarithms])


@pytest.mark.parametrize(
    ("like", "family"),
    [(None, "chat"), ("d3-ultra-nvfp4", "d3"), ("intern-decision-4b", "intern-decision"), ("clef-flash", "clef")],
)
def test_the_error_is_at_most_twice_that_of_transformers(hunch, tiny, request, like, family):
    folder = tiny(like) if like else request.getfixturevalue("smollm2")
    # The trained model's long request would take most of the time.
    requests = REQUESTS if like else REQUESTS[:2]
    command = [hunch, "ask", "--model", folder, "--precision", "bf16"]
    run = subprocess.run(command, input=json.dumps(requests), stdout=subprocess.PIPE, text=True, check=True)
    ours = logits_of(samples.probabilities_of(json.loads(line)) for line in run.stdout.splitlines())

    reference = FAMILIES[family](folder)
    exact = logits_of(map(reference.probabilities, requests))
    reference.use_bf16()
    theirs = logits_of(map(reference.probabilities, requests))

    our_error, their_error = ((each - exact).square().mean().sqrt().item() for each in (ours, theirs))
    print(f"RMS error of {len(exact)} logits: {our_error:.4f}, and transformers' {their_error:.4f}")
    # In FP32 the error is under 1e-5, so the first bound shows that it did round.
    assert 1e-4 < our_error <= 2 * their_error
