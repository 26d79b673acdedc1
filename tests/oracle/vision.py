"""A request's `images` through transformers' own processor, and its vision tower around a checkpoint's weights."""

import base64
import io
from typing import Any

import numpy as np
import torch
from model_files import ModelFiles
from PIL import Image
from transformers import AutoConfig, AutoModel
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

PAD = "<|image_pad|>"
IMAGE = f"<|vision_start|>{PAD}<|vision_end|>"
LEAST_PIXELS = 65_536
MOST_PIXELS = 1_638_400


def picture(width: int, height: int, seed: int = 0) -> Image.Image:
    """Blotches of colour a few patches wide, so that neighbouring patches are alike and distant ones are not."""
    coarse = np.random.default_rng(seed).integers(0, 256, (2 + height // 40, 2 + width // 40, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def data_url(image: Image.Image) -> str:
    file = io.BytesIO()
    image.save(file, "png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def processed(images: list[Image.Image]) -> Any:
    """`pixel_values` and `image_grid_thw`. Pillow resizes, which is within 2 of torchvision in under 1% of values."""
    processor = Qwen2VLImageProcessorPil(
        size={"shortest_edge": LEAST_PIXELS, "longest_edge": MOST_PIXELS},
        patch_size=16,
        image_mean=[0.5] * 3,
        image_std=[0.5] * 3,
    )
    return processor(images=images, return_tensors="pt")


def images_of(request: dict[str, Any]) -> list[Image.Image]:
    return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in request.get("images", [])]


def expanded(text: str, request: dict[str, Any]) -> str:
    """A prompt that has one pad for each of the request's images, with as many as the processor makes of it."""
    if not request.get("images"):
        return text
    rows = (processed(images_of(request)).image_grid_thw.prod(-1) // 4).tolist()
    first, *rest = text.split(PAD)
    return first + "".join(PAD * count + after for count, after in zip(rows, rest, strict=True))


def whole_config(files: ModelFiles) -> Any:
    fields = {key: value for key, value in files.json("config.json").items() if key != "quantization_config"}
    return AutoConfig.for_model(**fields, image_token_id=files.added_token(PAD), attn_implementation="sdpa")


def tower(files: ModelFiles, device: str, dtype: torch.dtype) -> Any:
    config = whole_config(files).vision_config
    with torch.device("meta"):
        model = AutoModel.from_config(config)
    prefix = "model.visual." if "model.visual.pos_embed.weight" in files.shards else "visual."
    weights = {name: files.named(prefix + name).to(device, dtype) for name in model.state_dict()}
    model.load_state_dict(weights, assign=True)
    model.rotary_pos_emb = type(model.rotary_pos_emb)(config).to(device)
    return model.eval()


def with_tower(files: ModelFiles, text_model: Any) -> Any:
    """transformers' whole model, in FP32 on the CPU, around a text model that is loaded already."""
    with torch.device("meta"):
        model = AutoModel.from_config(whole_config(files))
    model.visual = tower(files, "cpu", torch.float32)
    model.language_model = text_model
    return model.eval()
