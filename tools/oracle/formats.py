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
    """Activations as `w4a8` multiplies them: in E4M3, with each row's largest value at 448."""
    rows = activations.float()
    scale = rows.abs().amax(dim=-1, keepdim=True).clamp_min(1e-30) / E4M3_MAX
    return (nearest_e4m3(rows / scale) * scale).to(activations.dtype)
