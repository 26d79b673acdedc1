"""`hunch convert` against ModelOpt's own quantizers and declarations, and its calibration against transformers."""

import functools
import json
import re
import subprocess

import makers
import pytest
import torch
from families import FAMILIES
from model_files import ModelFiles
from safetensors.torch import load_file, save_file

REQUESTS = [
    {"state": "It rains.", "questions": {"wet": {"type": "noul", "instructions": "Is the road wet?"}}},
    {"state": [4, 9], "questions": {"sum": {"type": "choice", "instructions": "Add.", "criteria": {"13": "odd"}}}},
]


@pytest.fixture(scope="module")
def source(tiny, tmp_path_factory):
    """The tiny Llama with normal matrices, and in them a block of zeros, a block too small to scale, and ties."""
    llama, folder = tiny("smollm2-135m-instruct"), tmp_path_factory.mktemp("random")
    tensors, random = load_file(llama / "model.safetensors"), torch.Generator().manual_seed(0)
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        matrix = 0.02 * torch.randn(tensors[name].shape, generator=random)
        matrix[0, :16], matrix[1, :16] = 0, matrix[1, :16] * 1e-7
        if "down_proj" in name:
            # The tensor's scale is then a power of two, and these fall halfway between codes.
            matrix[2, 0] = 2688 * 2**-14
            matrix[3, :16] = torch.tensor([6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5]).repeat(2) * 2**-7
            matrix[3, 8:16] *= -1
        tensors[name] = matrix.bfloat16()
    save_file(tensors, folder / "model.safetensors")
    for name in ("config.json", "tokenizer.json"):
        (folder / name).write_bytes((llama / name).read_bytes())
    return folder


@pytest.fixture(scope="module")
def convert(hunch, tmp_path_factory):
    """Gives the files and the report."""
    requests = tmp_path_factory.mktemp("calibration") / "requests.json"
    requests.write_text(json.dumps(REQUESTS))

    @functools.cache
    def run(folder, recipe, *flags):
        out = tmp_path_factory.mktemp(recipe)
        command = [hunch, "convert", "--model", folder, "--recipe", recipe, "--calibration", requests, "--out", out]
        report = subprocess.run([*command, *flags], stdout=subprocess.PIPE, text=True, check=True).stdout
        return ModelFiles(out), report

    return run


def projections(folder):
    return {name: each for name, each in load_file(folder / "model.safetensors").items() if "_proj." in name}


def same_bytes(ours, theirs):
    flat = [each.flatten().view(torch.uint8) for each in (ours, theirs)]
    return (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape) and torch.equal(*flat)


def shared_maximum(weights, name):
    """An MLP's gate and up have one scale."""
    names = {re.sub("(gate|up)_proj", other, name) for other in ("gate_proj", "up_proj")}
    return max(weights[each].abs().max().float() for each in names)


def test_nvfp4_has_the_bytes_of_modelopt(convert, source):
    quantizer = makers.modelopt("quantization.qtensor.nvfp4_tensor").NVFP4QTensor
    (ours, _), weights = convert(source, "nvfp4"), projections(source)
    assert len(weights) == 28
    for name, weight in weights.items():
        shared = shared_maximum(weights, name) / 2688 if re.search("gate_proj|up_proj", name) else None
        codes, block_scales, scale = quantizer.quantize(weight, 16, weights_scaling_factor_2=shared)
        assert same_bytes(ours.named(name), codes._quantized_data), name
        assert same_bytes(ours.named(f"{name}_scale"), block_scales), name
        assert same_bytes(ours.named(f"{name}_scale_2"), scale), name


def test_fp8_has_the_bytes_of_modelopt(convert, source):
    quantizer = makers.modelopt("quantization.qtensor.fp8_tensor").FP8QTensor
    (ours, _), weights = convert(source, "fp8"), projections(source)
    for name, weight in weights.items():
        # In FP32, as its exporter gives it.
        codes, scale = quantizer.quantize(weight, scales=shared_maximum(weights, name) / 448)
        assert same_bytes(ours.named(name), codes._quantized_data), name
        assert same_bytes(ours.named(f"{name}_scale"), scale), name


@pytest.mark.parametrize("recipe", ["nvfp4", "fp8", "mixed"])
def test_the_config_says_what_modelopt_makes_of_the_declaration(convert, source, recipe):
    files, _ = convert(source, recipe)
    translate = makers.modelopt("export.convert_hf_config").convert_hf_quant_config_format
    assert files.json("config.json")["quantization_config"] == translate(files.json("hf_quant_config.json"))


def test_the_reported_errors_are_those_of_the_files(convert, source):
    weights = {name: each.double() for name, each in projections(source).items()}

    def percent(files):
        decoded = {name: files.weight(name.removeprefix("model.")).under("exact") for name in weights}
        errors = sum((decoded[name] - weight).square().sum() for name, weight in weights.items())
        return f"{100 * (errors / sum(each.square().sum() for each in weights.values())).sqrt():.2f}%"

    (plain, _), (searched, report) = convert(source, "nvfp4"), convert(source, "nvfp4", "--search-scales")
    print(report)
    assert f"from {percent(plain)} to {percent(searched)}" in report
    assert float(percent(searched)[:-1]) < 9 < float(percent(plain)[:-1])


def test_each_input_scale_is_the_largest_activation_in_transformers(convert, tiny):
    """On Tern, which has every kind of projection and computes every row of its last layer."""
    reference, largest = FAMILIES["tern"](tiny("tern-35b-a3b")), {}

    def note(name, values):
        largest[name] = max(largest.get(name, 0), values.abs().max().item())

    def note_experts(name, experts, inputs):
        rows, chosen = inputs[:2]
        gate, up = torch.einsum("eoi,ri->reo", experts.gate_up_proj, rows).chunk(2, -1)
        note(f"{name}.gate_proj", rows)
        note(f"{name}.up_proj", rows)
        note(f"{name}.down_proj", (torch.nn.functional.silu(gate) * up)[torch.arange(len(rows))[:, None], chosen])

    for name, module in reference.model.named_modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda _, inputs, name=name: note(name, inputs[0]))
        elif name.endswith(".experts"):
            module.register_forward_pre_hook(functools.partial(note_experts, name))
    for request in REQUESTS:
        reference.probabilities(request)

    files, _ = convert(tiny("tern-35b-a3b"), "nvfp4")
    modules = [name.removesuffix(".weight_scale_2") for name in files.shards if name.endswith(".weight_scale_2")]
    assert len(modules) == 2 * 3 + 2 * 4 + 4 * 17 * 3
    for module in modules:
        expected = largest[re.sub(r"experts\.\d+", "experts", module.removeprefix(files.prefix))] / 2688
        # Both compute in FP32, and differ in the order of their sums.
        assert files.named(f"{module}.input_scale").item() == pytest.approx(expected, rel=1e-3), module
