"""`hunch ask` on the CPU against transformers in FP32.

A comparison is symmetric, so the faults that it must catch are put into the reference, and the product needs no switch.
"""

import functools
import json
import shutil
import subprocess

import masks
import pytest
import samples
import torch
from families import D3, Chat
from samples import LONG, SINGLE, TICKET, options_of
from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen

TOLERANCE = 0.002

INFORMED = {**SINGLE, "knowledge": "A door counts as open unless it is locked.\n"}
REQUESTS = [TICKET, SINGLE, LONG, INFORMED]


@functools.cache
def ask(hunch, folder):
    lines = "".join(json.dumps(request) + "\n" for request in REQUESTS)
    answered = subprocess.run(
        [hunch, "ask", "--model", folder], input=lines, stdout=subprocess.PIPE, text=True, check=True
    )
    return [json.loads(line) for line in answered.stdout.splitlines()]


def largest_difference(reference, request, response):
    difference = samples.largest_difference(samples.probabilities_of(response), reference.probabilities(request))
    print(f"largest difference {difference:.1e}")
    return difference


def check(reference, responses, shares_the_state):
    assert responses[REQUESTS.index(LONG)]["usage"]["input_tokens"] > 512
    for request, response in zip(REQUESTS, responses, strict=True):
        prompts = reference.prompts(request)
        repeated = prompts[0].state_rows * (len(prompts) - 1) if shares_the_state else 0
        assert response["usage"]["input_tokens"] == sum(len(prompt.tokens) for prompt in prompts) - repeated
        assert largest_difference(reference, request, response) <= TOLERANCE
    # Saturated answers would agree whatever the logits were.
    unsure = [max(options_of(answer)) < 0.95 for response in responses for answer in response["answers"].values()]
    assert sum(unsure) > len(unsure) / 2


@pytest.fixture(scope="module")
def nvfp4(tiny):
    return tiny("d3-ultra-nvfp4")


def test_smollm2(hunch, smollm2):
    check(Chat(smollm2), ask(hunch, smollm2), shares_the_state=True)


def test_nvfp4(hunch, nvfp4):
    reference = D3(nvfp4)
    assert (reference.mode, reference.decision["prompt_layout"]) == ("prefix_bidir", "header-v1")
    check(reference, ask(hunch, nvfp4), shares_the_state=True)


@pytest.mark.parametrize("mode", masks.MODES)
def test_bf16_in_the_plain_layout(hunch, tiny, tmp_path, mode):
    folder = shutil.copytree(tiny("d3-lite"), tmp_path / "model", ignore=shutil.ignore_patterns("SHA256SUMS"))
    decision = json.loads((folder / "decision_config.json").read_text())
    assert "prompt_layout" not in decision
    (folder / "decision_config.json").write_text(json.dumps({**decision, "attention_mode": mode}))
    check(D3(folder), ask(hunch, folder), shares_the_state=mode != "noncausal_full_attention")


WRONG_MASKS = {
    "all causal": lambda query, key, state: key <= query,
    "the state sees the question": lambda query, key, state: (key >= 0) & (query >= 0),
    "a causal state": lambda query, key, state: (key <= query) | (query >= state),
    "a causal question": lambda query, key, state: (key <= query) | (key < state),
}


@pytest.mark.parametrize("wrong", WRONG_MASKS)
def test_a_wrong_mask_fails(hunch, nvfp4, monkeypatch, wrong):
    def visible(_, state_rows, rows):
        return WRONG_MASKS[wrong](torch.arange(rows).unsqueeze(1), torch.arange(rows), state_rows)

    monkeypatch.setattr(masks, "visible", visible)
    assert largest_difference(D3(nvfp4), TICKET, ask(hunch, nvfp4)[0]) > TOLERANCE


def test_a_pack_that_sees_the_state_fails(hunch, nvfp4, monkeypatch):
    monkeypatch.setattr(masks, "with_pack", lambda is_visible, _: is_visible)
    assert largest_difference(D3(nvfp4), INFORMED, ask(hunch, nvfp4)[REQUESTS.index(INFORMED)]) > TOLERANCE


@pytest.mark.parametrize("dropped", ["nothing", "the state", "the convolution's rows"])
def test_what_is_dropped_at_the_fork_fails(hunch, nvfp4, monkeypatch, dropped):
    reference = D3(nvfp4)
    fork = reference.prompts(TICKET)[0].state_rows
    scan, convolve = qwen.torch_chunk_gated_delta_rule, qwen.causal_conv1d_fn

    def forked_scan(*heads, g, beta, **_):
        def part(rows, state):
            inputs = (tensor[:, rows] for tensor in (*heads, g, beta))
            return scan(*inputs, initial_state=state, output_final_state=True, use_qk_l2norm_in_kernel=True)

        before, state = part(slice(fork), None)
        after, state = part(slice(fork, None), None if dropped == "the state" else state)
        return torch.cat([before, after], dim=1), state

    def forked_convolve(channels, *weights, **flags):
        carried = 0 if dropped == "the convolution's rows" else 3
        before = convolve(channels[..., :fork], *weights, **flags)
        after = convolve(channels[..., fork - carried :], *weights, **flags)[..., carried:]
        return torch.cat([before, after], dim=-1)

    monkeypatch.setattr(qwen, "torch_chunk_gated_delta_rule", forked_scan)
    monkeypatch.setattr(qwen, "causal_conv1d_fn", forked_convolve)
    difference = largest_difference(reference, TICKET, ask(hunch, nvfp4)[0])
    assert difference <= TOLERANCE if dropped == "nothing" else difference > TOLERANCE
