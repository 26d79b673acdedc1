"""HTTP/1 by hand, for what http.client will not do: pipelining, odd framing and leaving half way."""

import asyncio
import gzip
import random
import socket
import struct
from dataclasses import dataclass

from serving import LOOPBACK


@dataclass(frozen=True)
class Response:
    status: int
    headers: dict[str, str]
    body: bytes


def zstd_stored(body: bytes) -> bytes:
    """A frame of uncompressed blocks with a 128 KiB window: Python has no encoder before 3.14."""
    frame = b"\x28\xb5\x2f\xfd\x00\x38"
    for start in range(0, max(len(body), 1), 256):
        block, is_last = body[start : start + 256], start + 256 >= len(body)
        frame += (len(block) << 3 | is_last).to_bytes(3, "little") + block
    return frame


def head(method: str, path: str, *headers: str, version: str = "1.1") -> bytes:
    return "\r\n".join([f"{method} {path} HTTP/{version}", f"Host: {LOOPBACK}", *headers, "", ""]).encode()


def plainly(method: str, path: str, body: bytes, *headers: str, version: str = "1.1") -> bytes:
    return head(method, path, f"Content-Length: {len(body)}", *headers, version=version) + body


def in_any_framing(method: str, path: str, body: bytes, draw: random.Random) -> bytes:
    headers = ["Expect: 100-continue"] if draw.random() < 0.05 else []
    if encoding := draw.choice(["", "", "", "gzip", "zstd"]):
        body = gzip.compress(body, 1) if encoding == "gzip" else zstd_stored(body)
        headers.append(f"Content-Encoding: {encoding}")
    if draw.random() < 0.75:
        return plainly(method, path, body, *headers)
    size = draw.randint(16, 400)
    pieces = [body[start : start + size] for start in range(0, len(body), size)]
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in [*pieces, b""])
    return head(method, path, "Transfer-Encoding: chunked", *headers) + chunks


class Connection:
    """Opens when it is first written to, and again after each close."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def write(self, data: bytes) -> None:
        self.streams = self.streams or await asyncio.open_connection(LOOPBACK, self.port)
        self.streams[1].write(data)

    async def read(self) -> Response:
        """The next response that is not a 100."""
        assert self.streams
        reader = self.streams[0]
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().rstrip().split("\r\n")
        status = int(first.split()[1])
        if status == 100:
            return await self.read()
        headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        response = Response(status, headers, await reader.readexactly(int(headers["content-length"])))
        if headers.get("connection") == "close":
            self.close()
        return response

    def close(self, with_reset: bool = False) -> None:
        if self.streams:
            writer = self.streams[1]
            if with_reset and not writer.is_closing():
                writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            writer.close()
        self.streams = None
