"""FP8 and NVFP4 in torch. It shares no code with the engine, so that each checks the other."""

import torch
from torch import Tensor

E4M3_MAX = 448.0
BLOCK = 16
E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def nearest_e4m3(values: Tensor) -> Tensor:
    """Saturates, where torch's own cast would give NaN."""
    return values.clamp(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn).float()


def decode_nvfp4(packed: Tensor, block_scales: Tensor) -> Tensor:
    """FP32 weights, the tensor's scale not yet applied."""
    magnitudes = torch.tensor(E2M1, device=packed.device)
    codes = torch.stack([packed & 15, packed >> 4], dim=-1).flatten().int()
    values = torch.cat([magnitudes, -magnitudes]).index_select(0, codes)
    return (values.view(len(packed), -1, BLOCK) * block_scales.float().unsqueeze(-1)).flatten(1)


def widen(decoded: Tensor, block_scales: Tensor) -> Tensor:
    """NVFP4 weights as `w4a8` multiplies them: in E4M3, after a row's largest block scale is brought into [32, 64)."""
    # A subnormal or zero scale counts as the binade below the smallest normal one.
    largest = block_scales.float().abs().amax(dim=1, keepdim=True).clamp_min(2.0**-7)
    binade = (largest.view(torch.int32) & 0x7F800000).view(torch.float32)
    divisor = binade / 32
    return nearest_e4m3(decoded / divisor) * divisor


def round_rows(activations: Tensor) -> Tensor:
    """Activations in E4M3, with each row's largest value at 448."""
    rows = activations.float()
    scale = rows.abs().amax(dim=-1, keepdim=True).clamp_min(1e-30) / E4M3_MAX
    return (nearest_e4m3(rows / scale) * scale).to(activations.dtype)


def nearest_e2m1(values: Tensor) -> Tensor:
    """Ties go to the even code: the grid has steps of 0.5 up to 2, of 1 up to 4, and of 2 up to 6."""
    size = values.abs().clamp_max(6.0)
    step = torch.where(size < 2, 0.5, torch.where(size < 4, 1.0, 2.0))
    return (size / step).round() * step * values.sign()


def round_rows_nvfp4(activations: Tensor, terms: int) -> Tensor:
    """Activations as a sum of NVFP4 terms, under a power of two that puts a row's largest block scale in [128, 256)."""

    def wide_scales(blocks: Tensor) -> Tensor:
        mantissa, exponent = torch.frexp((blocks.abs().amax(dim=-1, keepdim=True) / 6).clamp_min(2.0**-100))
        return torch.ldexp((mantissa * 16).round() / 16, exponent)

    rest = activations.float().unflatten(-1, (-1, BLOCK))
    outer = (wide_scales(rest).amax(dim=-2, keepdim=True).view(torch.int32) & 0x7F800000).view(torch.float32) / 128
    total = torch.zeros_like(rest)
    for _ in range(terms):
        scales = wide_scales(rest)
        codes = nearest_e2m1(rest / scales)
        total += codes * nearest_e4m3(scales / outer) * outer
        rest = rest - codes * scales
    return total.flatten(-2).to(activations.dtype)
