"""The simulated 8-bit attention is attention, with about the error that its formats give."""

import attention_error
import pytest
import torch


@pytest.mark.parametrize(
    ("name", "least", "most"),
    # E4M3 rounds a value by 2.7% RMS, and INT8 a normal one by about 0.6%. Two or four operands are rounded.
    [("e4m3", 0.025, 0.07), ("int8-scores", 0.003, 0.012), ("int8-scores-e4m3-values", 0.02, 0.05)],
)
def test_each_form_is_close_to_plain_attention(name, least, most):
    torch.manual_seed(0)
    operands = [torch.randn(1, heads, 300, 64) for heads in (4, 2, 2)]
    (plain, _), (rounded, _) = (attention_error.ATTENTIONS[each](None, *operands) for each in ("plain", name))
    assert least < (rounded - plain).norm() / plain.norm() < most
