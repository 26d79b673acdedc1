"""One request, as editors save it and as tools send it."""

import gzip
import json
import subprocess
import sys
import zlib

import pytest
from live import NOUL

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

REQUEST = {"state": "Tür 2: 50% + a&b=c", "questions": {"q": NOUL}}
BODY = json.dumps(REQUEST, ensure_ascii=False, indent=2).encode()
BOM = b"\xef\xbb\xbf"


@pytest.fixture(scope="module")
def expected(server):
    return server.answer(REQUEST)


def streamed_zstd(body):
    """With no size in its header, as from a pipe."""
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: 1})
    return compressor.compress(body) + compressor.flush()


SAVED = {
    "notepad": (BOM + BODY.replace(b"\n", b"\r\n") + b"\r\n", None),
    "tabs": (b"\n\t" + BODY.replace(b"  ", b"\t") + b"\n\n", None),
    "identity": (BODY, "identity"),
    "gzip": (gzip.compress(BOM + BODY), "GZip"),
    "stored gzip": (gzip.compress(BODY, 0), "x-gzip"),
    "two gzip members": (gzip.compress(BODY[:20]) + gzip.compress(BODY[20:]), "gzip"),
    "zstd": (zstd.compress(BODY, 19), "ZSTD"),
    "streamed zstd": (streamed_zstd(BODY), "zstd"),
    "two zstd frames": (zstd.compress(BODY[:20]) + zstd.compress(BODY[20:]), "zstd"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_form_of_the_body_changes_nothing(server, expected, name):
    body, encoding = SAVED[name]
    assert server.answer(body, encoding and {"Content-Encoding": encoding}) == expected


@pytest.mark.parametrize(
    "headers",
    [
        *({"Content-Type": each} for each in ("text/plain;charset=UTF-8", "application/octet-stream", "")),
        {"content-type": "Application/JSON; charset=ISO-8859-1", "accept": "text/html", "accept-encoding": "br"},
        *({"Authorization": each} for each in ("Bearer", "Bearer undefined", "Basic YTpi", "")),
        {"TypeSafe-Danger-Zone-Long-Context": "true", "TypeSafe-Danger-Zone-Images": "true"},
        {"X-Forwarded-For": "127.0.0.1", "Via": "1.1 gateway", "Cookie": "a=" + "b" * 8000, "User-Agent": "Tür/1"},
        # Java's HttpClient offers this on plain HTTP.
        {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"},
    ],
    ids=lambda headers: str(headers)[:60],
)
def test_a_header_changes_nothing(server, expected, headers):
    assert server.answer(BODY, headers) == expected


REFUSED = {
    "plain as zstd": (BODY, "zstd", 400, "zstd"),
    "zstd as gzip": (zstd.compress(BODY), "gzip", 400, "gzip"),
    "zlib as gzip": (zlib.compress(BODY), "gzip", 400, "gzip"),
    "nothing as gzip": (b"", "gzip", 400, "gzip"),
    "gzip cut short": (gzip.compress(BODY)[:-4], "gzip", 400, "gzip"),
    "zstd cut short": (streamed_zstd(BODY)[:-2], "zstd", 400, "zstd"),
    "zstd with a wrong sum": (streamed_zstd(BODY)[:-4] + bytes(4), "zstd", 400, "zstd"),
    "unannounced gzip": (gzip.compress(BODY), "identity", 400, "Content-Encoding"),
    "deflate": (zlib.compress(BODY), "deflate", 415, "gzip and zstd"),
    "a charset": (BODY, "utf-8", 415, "gzip and zstd"),
    "two layers": (gzip.compress(gzip.compress(BODY)), "gzip, gzip", 415, "gzip and zstd"),
    "too large inside": (zstd.compress(BODY + b" " * 2**25), "zstd", 413, "33554432"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_wrong_encoding_is_named(server, name):
    body, encoding, status, words = REFUSED[name]
    reply = server.post(body, {"Content-Encoding": encoding})
    assert reply.status == status and words in reply.json["detail"]["message"]
    assert reply.headers["x-typesafe-request-id"]


def curl(server, folder, flags):
    (folder / "request.json").write_bytes(BODY)
    # Over 1 MiB, which makes curl wait for a 100 Continue.
    (folder / "padded.json").write_bytes(BODY + b" " * 2**21)
    subprocess.run(["gzip", "--keep", folder / "request.json"], check=True)
    command = ["curl", "--disable", "-sS", "--max-time", "30", "--expect100-timeout", "60", *flags.split()]
    return json.loads(subprocess.check_output([*command, f"{server.url}/v1/systemone?v=1"], cwd=folder, input=BODY))


@pytest.mark.parametrize(
    "flags",
    [
        "-d @request.json",
        "--data-binary @padded.json",
        "-X POST -T -",
        "--http1.0 -d @request.json",
        "--compressed -H Content-Type: -d @-",
        "-H Content-Encoding:gzip -H Transfer-Encoding:chunked --data-binary @request.json.gz",
    ],
)
def test_curl_gets_the_same_answer(server, expected, tmp_path, flags):
    assert curl(server, tmp_path, flags) == expected


@pytest.mark.parametrize("file", ["request.json", "padded.json"])
def test_a_form_upload_is_read_from_its_part_named_request(server, expected, tmp_path, file):
    assert curl(server, tmp_path, f"-F request=@{file}") == expected


@pytest.mark.parametrize("header", ["bearer first-key", "BEARER second-key", "Bearer  first-key "])
def test_the_scheme_of_a_key_may_be_spelled_as_http_allows(guarded, expected, header):
    assert guarded.answer(BODY, {"authorization": header}) == expected


@pytest.mark.parametrize("headers", [{}, {"Authorization": "first-key"}, {"Authorization": "Bearer "}, {"X-Key": "a"}])
def test_a_large_body_without_its_key_still_gets_to_read_the_401(guarded, headers):
    reply = guarded.post(BODY + b" " * 2**22, headers)
    assert (reply.status, reply.json["detail"]["error_type"]) == (401, "authentication_error")
