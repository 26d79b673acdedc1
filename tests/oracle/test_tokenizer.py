"""hunch's token ids against those of `tokenizers`, on the two real vocabularies."""

import json
import random
import subprocess

from tokenizers import Tokenizer
from transformers import Qwen2Tokenizer

FRAGMENTS = [
    *["the", " order", "Late", "I'M", "it's", "we'll", "'ſ", "don’t", "naïve", "e\u0301", "\u212b", "ǅ", "ß"],
    *[" ", "  ", "\t", "\n", "\n\n", "\r\n", "\u00a0", "\u2028", "\u3000", "\u0085", "\u180e", "\u200b", "\ufeff"],
    *["7", "2026", "٣", "½", "Ⅷ", "3.14", "?!", '")', "{", '": ', "...", "-", "\x00", "\x04", "\x1c", "\x7f"],
    *["สวัสดีครับ", "मेरा ऑर्डर", "مَرْحَبًا", "தமிழ்", "俱乐部", "荷物が遅い", "\u1112\u1161\u11ab", "\u0301\u0323"],
    *["🚀", "👩\u200d👧", "🇳🇱", "\ufffd", "\U0010ffff", "<|im_end|>", "<|im_", "<think>", "<|audio_pad|>", "<|", "|>"],
]


def corpus(vocabulary):
    """Seeded mixtures, long texts, every character of the scripts that have marks, and whole vocabulary entries."""
    draw = random.Random(1)
    texts = ["".join(draw.choices(FRAGMENTS, k=draw.randint(1, 12))) for _ in range(5000)]
    spellable = [fragment for fragment in FRAGMENTS if fragment != "\x04"]
    texts += ["".join(draw.choices(spellable, k=30_000)), *(unit * 20_000 + "x" for unit in " \na=7")]
    points = [*range(0x3400), *range(0xA000, 0xAC00), *range(0xF900, 0x12000), *range(0x1D000, 0x1FB00)]
    texts += [f"a{character}b {character}1'{character}\u0301 " for character in map(chr, points)]
    # An entry that no merge leads to must not be found by looking the whole piece up.
    model = json.loads(vocabulary.to_str())["model"]
    merged = {"".join(merge) for merge in model["merges"]}
    return texts + [vocabulary.decode([id], False) for token, id in model["vocab"].items() if token not in merged]


def without_added_tokens(tokenizer):
    return Tokenizer.from_str(json.dumps(json.loads(tokenizer.to_str()) | {"added_tokens": []}))


def disagreements(hunch, folder, oracle):
    """Each text that hunch gives other ids, or a refusal, with the ids of both."""
    texts = corpus(oracle)
    run = subprocess.run(
        [hunch, "tokenize", folder], input=json.dumps(texts), stdout=subprocess.PIPE, text=True, check=True
    )
    found = json.loads(run.stdout)
    return [
        (text, ours, theirs.ids)
        for mode, tokenizer in [("parse", oracle), ("text", without_added_tokens(oracle))]
        for text, ours, theirs in zip(texts, found[mode], tokenizer.encode_batch_fast(texts), strict=True)
        if ours != theirs.ids
    ]


def test_d3s_vocabulary_is_read_as_its_runtime_reads_it(hunch, qwen_tokenizer, tmp_path):
    synth = [hunch, "synth", "--tiny", "--like", "d3-lite", "--tokenizer", qwen_tokenizer]
    subprocess.run([*synth, "--out", tmp_path], check=True)
    runtime = Qwen2Tokenizer.from_pretrained(tmp_path).backend_tokenizer
    assert len(runtime.encode("สวัสดีครับ").ids) == 7, "this transformers splits by the file's pattern, and d3's does not"
    assert disagreements(hunch, tmp_path, runtime)[:5] == []


def test_smollm2_differs_only_in_refusing_what_tokenizers_drops(hunch, smollm2):
    oracle = Tokenizer.from_file(str(smollm2 / "tokenizer.json"))
    refused = disagreements(hunch, smollm2, oracle)
    assert refused
    for text, ours, theirs in refused:
        assert "has no token for the character" in ours, ascii(text)
        assert oracle.decode(theirs, skip_special_tokens=False) != text
