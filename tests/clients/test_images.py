"""Images from the official clients, from plain HTTP and from the page, to a live server."""

import base64
import gzip
import io
import json
import os
from pathlib import Path

import pytest
import typesafe_sdk as sdk
from live import NOUL, REQUEST, ROOT, documented
from PIL import Image
from test_openai import decide
from test_python_sdk import QUESTIONS, STATE, answers, client

ROTATED_BY_A_QUARTER = 6


def saved(image, kind="png", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def url(file):
    return f"data:image/png;base64,{base64.b64encode(file).decode()}"


PICTURE = Image.effect_mandelbrot((64, 48), (-2, -1, 1, 1), 20).convert("RGB")
FILE = saved(PICTURE)
OTHER_FILE = saved(PICTURE.rotate(180))


def about(server, file, headers=None):
    return server.answer({**REQUEST, "images": [url(file)]}, headers)["answers"]


def metric(server, name, headers=None):
    lines = server.send("GET", "/metrics", headers=headers).body.decode().splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(f"{name} "))


def test_the_python_sdk_sends_images_as_parts_and_reads_a_box(server):
    seen = []
    photo = sdk.Image(data=FILE)
    response = client(server, on_response=seen.append).system_one({"photo": photo}, QUESTIONS)
    assert seen[0].request.headers["Content-Type"].startswith("multipart/form-data")
    assert answers(response) == server.answer({**REQUEST, "state": {"photo": url(FILE)}})["answers"]
    assert answers(response) != server.answer({**REQUEST, "state": {"photo": url(OTHER_FILE)}})["answers"]

    def compared_with(file):
        questions = {
            "same": sdk.Noul(instructions=["The same as", sdk.Image(data=file)]),
            "it": sdk.Box(instructions="It"),
        }
        return client(server).system_one([STATE, photo], questions).answers

    found = compared_with(FILE)
    assert 0 <= found["it"].box.top < found["it"].box.bottom <= 1
    assert found["same"].noul != compared_with(OTHER_FILE)["same"].noul


def test_the_openai_package_sends_an_input_image(server):
    content = [{"type": "input_text", "text": "Ajar."}, {"type": "input_image", "image_url": url(FILE)}]
    [answer] = decide(server, input=[{"role": "user", "content": content}]).answers
    plain = server.answer({"state": "Ajar.\n[image 1]", "images": [url(FILE)], "questions": {"q": NOUL}})
    assert answer.probability == plain["answers"]["q"]["noul"]


def test_the_documented_example_runs(server, capsys, monkeypatch, tmp_path):
    (tmp_path / "parcel.jpg").write_bytes(saved(PICTURE, "jpeg"))
    monkeypatch.chdir(tmp_path)
    exec(documented("api.md", "Images")[1].replace("http://127.0.0.1:8015", server.url), {})
    assert 0 < float(capsys.readouterr().out) < 1


def test_the_recorded_request_of_the_sdk_is_answered_compressed_or_not(server):
    path = Path(os.environ.get("HUNCH_REFERENCE_DATA", ROOT.parent / "shared/data")) / "images/sdk-multipart.json"
    if not path.exists() and os.environ.get("CI") != "true":
        pytest.skip(f"{path} is absent")
    recorded = json.loads(path.read_text())
    body, headers = base64.b64decode(recorded["body_base64"]), {"Content-Type": recorded["content_type"]}
    assert server.answer(gzip.compress(body), {**headers, "Content-Encoding": "gzip"}) == server.answer(body, headers)


def test_a_picture_is_the_same_however_it_is_saved(server):
    exif = Image.Exif()
    exif[0x0112] = ROTATED_BY_A_QUARTER
    hidden = Image.new("RGBA", (64, 48), (9, 200, 30, 0))
    assert about(server, saved(PICTURE.rotate(90, expand=True), exif=exif)) == about(server, FILE)
    assert about(server, saved(PICTURE, "webp", lossless=True)) == about(server, FILE)
    assert about(server, saved(hidden)) == about(server, saved(Image.new("RGB", (64, 48), "white")))


@pytest.mark.parametrize(
    ("file", "kind", "words"),
    [
        (saved(PICTURE, "jpeg")[:-200], "image_damaged", "cut short"),
        (saved(PICTURE, "gif"), "image_format", "not a PNG, JPEG or WebP"),
        (saved(Image.new("1", (8000, 8000))), "image_pixels", "8000 x 8000"),
    ],
    ids=["truncated", "gif", "bomb"],
)
def test_a_bad_file_is_named(server, file, kind, words):
    reply = server.post({**REQUEST, "images": [url(FILE), url(file)]})
    [fault] = reply.json["detail"]
    assert (reply.status, fault["loc"], fault["type"]) == (422, ["body", "images", 1], kind) and words in fault["msg"]


def test_too_many_pixels_in_all_are_refused_before_any_is_decoded(server):
    headers_alone = url(saved(Image.new("1", (7000, 7000)))[:100])
    [fault] = server.post({**REQUEST, "images": [headers_alone] * 6}).json["detail"]
    assert fault["loc"] == ["body", "images", 5] and "256000000" in fault["msg"]


def test_a_picture_is_encoded_once_for_each_key(guarded):
    first, second = ({"Authorization": f"Bearer {key}"} for key in ("first-key", "second-key"))
    before = metric(guarded, "hunch_images_encoded_total", first)
    assert about(guarded, FILE, first) == about(guarded, FILE, first) == about(guarded, FILE, second)
    assert metric(guarded, "hunch_images_encoded_total", first) == before + 2


@pytest.mark.parametrize(
    ("flags", "like", "why"),
    [(("--images", "off"), "d3-lite", "`images` off"), ((), "micro", "no vision tower")],
)
def test_a_server_without_its_tower_says_why_and_reads_text(serve, flags, like, why):
    server = serve(*flags, like=like)
    [fault] = server.post({**REQUEST, "images": [url(FILE)]}).json["detail"]
    assert fault["type"] == "unsupported" and why in fault["msg"]
    assert why in server.send("GET", "/v1/info").json["images"]["why_not"]
    assert server.send("GET", "/v1/limits").json["max_images"] == 0
    assert list(server.answer(REQUEST)["answers"]) == list(REQUEST["questions"])
