"""The cheapest model that still has both kinds of layer, for runs that count requests by the hundred thousand."""

import json
import math
import random
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

HIDDEN, HEAD, DELTA_HEAD, CODES = 32, 16, 128, 255

LAYER = {
    "input_layernorm.weight": [HIDDEN],
    "post_attention_layernorm.weight": [HIDDEN],
    "mlp.gate_proj.weight": [HIDDEN, HIDDEN],
    "mlp.up_proj.weight": [HIDDEN, HIDDEN],
    "mlp.down_proj.weight": [HIDDEN, HIDDEN],
}
MIXERS = {
    "linear_attention": {
        "linear_attn.dt_bias": [1],
        "linear_attn.A_log": [1],
        "linear_attn.conv1d.weight": [3 * DELTA_HEAD, 1, 4],
        "linear_attn.norm.weight": [DELTA_HEAD],
        "linear_attn.in_proj_qkv.weight": [3 * DELTA_HEAD, HIDDEN],
        "linear_attn.in_proj_z.weight": [DELTA_HEAD, HIDDEN],
        "linear_attn.in_proj_a.weight": [1, HIDDEN],
        "linear_attn.in_proj_b.weight": [1, HIDDEN],
        "linear_attn.out_proj.weight": [HIDDEN, DELTA_HEAD],
    },
    "full_attention": {
        "self_attn.q_proj.weight": [2 * HEAD, HIDDEN],
        "self_attn.k_proj.weight": [HEAD, HIDDEN],
        "self_attn.v_proj.weight": [HEAD, HIDDEN],
        "self_attn.o_proj.weight": [HIDDEN, HEAD],
        "self_attn.q_norm.weight": [HEAD],
        "self_attn.k_norm.weight": [HEAD],
    },
}


def write_random_tensors(path: Path, shapes: dict[str, list[int]], dtype: str) -> None:
    draw, header, data = random.Random(0), {}, bytearray()
    for name, shape in shapes.items():
        start = len(data)
        for _ in range(math.prod(shape)):
            single = struct.pack("<f", draw.gauss(0, shape[-1] ** -0.5))
            data += single if dtype == "F32" else single[2:]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_micro_model(binary: Path, folder: Path) -> Path:
    """d3-ultra's prompt and mask, as `hunch synth --tiny` writes them, over two layers of one head each."""
    folder.mkdir()
    with tempfile.TemporaryDirectory() as tiny:
        synth = [str(binary.absolute()), "synth", "--like", "d3-ultra-nvfp4", "--tiny", "--out", tiny]
        subprocess.run(synth, check=True, stdout=subprocess.DEVNULL)
        for name in ("tokenizer.json", "tokenizer_config.json", "decision_config.json"):
            shutil.copy(Path(tiny, name), folder)
        config = json.loads(Path(tiny, "config.json").read_text())
    config.pop("quantization_config", None)
    config["text_config"] |= {
        "hidden_size": HIDDEN,
        "intermediate_size": HIDDEN,
        "head_dim": HEAD,
        "layer_types": list(MIXERS),
        "num_hidden_layers": len(MIXERS),
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 1,
    }
    (folder / "config.json").write_text(json.dumps(config))
    shapes = {"embed_tokens.weight": [config["text_config"]["vocab_size"], HIDDEN], "norm.weight": [HIDDEN]}
    for index, mixer in enumerate(MIXERS.values()):
        shapes |= {f"layers.{index}.{name}": shape for name, shape in (LAYER | mixer).items()}
    named = {f"language_model.{name}": shape for name, shape in shapes.items()}
    write_random_tensors(folder / "model.safetensors", named, "BF16")
    write_random_tensors(folder / "readout.safetensors", {"weight": [CODES, HIDDEN]}, "F32")
    return folder
