"""Times the decoding and resizing of a 12-megapixel JPEG by hunch, and by Pillow and torchvision on the same cores.

hunch's time is its `render` timing, which also has the JSON, the base64, the file's hash and the prompt. The peer is
handed the file's bytes, and resizes by the call to PyTorch that torchvision's `resize` makes.
"""

import argparse
import base64
import io
import json
import statistics
from pathlib import Path

import numpy as np
import torch
from cpu import program, time_ms
from PIL import Image
from serving import Client, Server, timing_ms

WIDTH, HEIGHT = 4000, 3000
RESIZED = (1088, 1472)


def photo() -> Image.Image:
    """Smooth colours with a sensor's noise, which as a JPEG take about as many bytes as a phone's photo."""
    random = np.random.default_rng(0)
    coarse = Image.fromarray(random.integers(0, 256, (HEIGHT // 40, WIDTH // 40, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC))
    return Image.fromarray(
        (smooth + random.integers(-6, 7, (HEIGHT, WIDTH, 1), dtype=np.int16)).clip(0, 255).astype("B")
    )


def jpeg(image: Image.Image, number: int) -> bytes:
    """Its comment makes it a file that the server has not seen."""
    file = io.BytesIO()
    image.save(file, "jpeg", quality=90, comment=str(number))
    return file.getvalue()


def hunch_ms(client: Client, file: bytes) -> float:
    question = {"type": "noul", "instructions": "Is it a photo?"}
    request = {"state": "", "images": [base64.b64encode(file).decode()], "questions": {"q": question}}
    return timing_ms(client.ask(json.dumps(request).encode()).headers, "render")


def peer_ms(file: bytes) -> float:
    def decode_and_resize() -> None:
        pixels = torch.from_numpy(np.array(Image.open(io.BytesIO(file)))).permute(2, 0, 1).unsqueeze(0)
        torch.nn.functional.interpolate(pixels, RESIZED, mode="bicubic", antialias=True)

    return time_ms(decode_and_resize)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="any model with a vision tower; a tiny one is quickest")
    parser.add_argument("--hunch", type=program, default="target/release/hunch", help="the binary")
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--out", type=Path, help="write the result here, as JSON")
    arguments = parser.parse_args()

    image = photo()
    files = [jpeg(image, number) for number in range(arguments.repeats)]
    with Server(arguments.hunch, arguments.folder, ["--device", "cpu"]) as server, Client(server.port) as client:
        ours, theirs = zip(*((hunch_ms(client, file), peer_ms(file)) for file in files), strict=True)
        report = {
            "card": server.info()["card"],
            "versions": {"pillow": Image.__version__, "torch": torch.__version__},
            "file_bytes": len(files[0]),
            "hunch_ms": round(statistics.median(ours), 1),
            "peer_ms": round(statistics.median(theirs), 1),
        }
    print(json.dumps(report))
    if arguments.out:
        arguments.out.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
