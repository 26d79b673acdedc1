"""Requests with images, through `hunch ask` on the CPU, against transformers with its own processor and tower."""

import dataclasses
import functools
import json
import subprocess
import sys

import pytest
import samples
import torch
import tower_error
import vision
from families import FAMILIES
from samples import TICKET

TOLERANCE = 0.002
# One is reduced and one enlarged, and neither is square.
IMAGES = [vision.data_url(vision.picture(420, 170, seed=1)), vision.data_url(vision.picture(90, 200, seed=2))]
REQUEST = {**TICKET, "images": IMAGES}
# Its model, and its family.
CASES = {
    "d3-ultra": ("d3-ultra-nvfp4", "d3"),
    "d3-edge": ("d3-edge", "d3"),
    "intern": ("intern-decision-4b", "intern-decision"),
    "h2o": ("h2o-lightning-4b", "h2o-lightning"),
    "clef": ("clef-flash", "clef"),
    "pplx-v1.2": ("pplx-decider-flash-v1.2", "pplx-decider"),
}


@functools.cache
def ask(hunch, folder, body):
    run = subprocess.run([hunch, "ask", "--model", folder], input=body, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(run.stdout)


@pytest.fixture
def reference(tiny, case):
    like, family = CASES[case]
    return FAMILIES[family](tiny(like))


def difference(hunch, reference, request=REQUEST):
    ours = samples.probabilities_of(ask(hunch, reference.files.folder, json.dumps(request)))
    # Saturated answers would agree whatever the logits were.
    assert sum(max(question) < 0.95 for question in ours) > len(ours) / 2
    found = samples.largest_difference(ours, reference.probabilities(request))
    print(f"largest difference {found:.1e}")
    return found


@pytest.mark.parametrize("case", CASES)
def test_the_probabilities_agree_and_not_under_wrong_positions(hunch, reference, monkeypatch):
    assert difference(hunch, reference) <= TOLERANCE

    def by_row_count(tokens, **_):
        return torch.arange(tokens.shape[1]).expand(3, 1, -1), None

    with monkeypatch.context() as patch:
        patch.setattr(reference.whole_model, "get_rope_index", by_row_count)
        assert difference(hunch, reference) > TOLERANCE

    def in_runs(by_axis):
        runs = by_axis.split(reference.model.rotary_emb.mrope_section, dim=-1)
        return torch.cat([run[axis] for axis, run in enumerate(runs)] * 2, dim=-1)

    monkeypatch.setattr(reference.model.rotary_emb, "recomposition_frequencies", in_runs)
    assert difference(hunch, reference) > TOLERANCE


@pytest.mark.parametrize("case", ["d3-ultra"])
def test_images_follow_the_knowledge(hunch, reference):
    assert difference(hunch, reference, {**REQUEST, "knowledge": "An empty box is refunded."}) <= TOLERANCE


@pytest.mark.parametrize("case", ["d3-ultra"])
def test_a_box_is_the_mean_of_each_edge(hunch, reference):
    # The picture needs no resizing, in which Pillow and torchvision differ. The state's last token ends with it.
    images = [vision.data_url(vision.picture(320, 224, seed=1))]
    request = {"state": "A parcel", "images": images, "questions": {"q": {"type": "box", "instructions": "Label"}}}
    (prompt,) = reference.prompts({**request, "questions": {"q": {"type": "noul"}}})
    tokens = prompt.tokens[: prompt.state_rows] + reference.encode(
        "\n\nQuestion:\nLabel\n\nBox:\nFind the target. Give its top, bottom, left and right edges, each as a code on "
        "a 128-step scale across the image: A is the top or left side, EE the bottom or right side.\n\nReply with the "
        "edge codes.<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
    )
    colons = []
    for name in ("top:", "\nbottom:", "\nleft:", "\nright:"):
        tokens += reference.encode(name)
        colons.append(len(tokens) - 1)
    hidden = reference.hidden(dataclasses.replace(prompt, tokens=tokens), vision.images_of(request))
    edges = (hidden[colons] @ reference.readout[:128].T).softmax(1) @ ((torch.arange(128) + 0.5) / 128)
    wanted = []
    for low, high in edges.view(2, 2).tolist():
        wanted += [low, high] if low < high else [(low + high) / 2 - 1 / 256, (low + high) / 2 + 1 / 256]
    found = ask(hunch, reference.files.folder, json.dumps(request))["answers"]["q"]["box"]
    assert list(found.values()) == pytest.approx(wanted, abs=1e-4)


def test_the_check_of_the_towers_error_passes_the_cpu_and_fails_other_rows(hunch, tiny, monkeypatch, tmp_path):
    out = tmp_path / "report.json"
    flags = ["--hunch", hunch, "--device", "cpu", "--sizes", "320x224", "--out", str(out)]
    monkeypatch.setattr(sys, "argv", ["", str(tiny("d3-ultra-nvfp4")), *flags])
    assert tower_error.main() == 0
    (result,) = json.loads(out.read_text())
    # FP32 has sixteen more bits than BF16.
    assert result["hunch"]["all"] < result["transformers_bf16"]["all"] / 100

    trace = tower_error.trace
    monkeypatch.setattr(tower_error, "trace", lambda command, folder, image: trace(command, folder, image.rotate(180)))
    assert tower_error.main() == 1
