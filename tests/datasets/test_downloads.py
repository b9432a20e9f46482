"""Every request goes to a server that the test starts on loopback."""

import io
import json
import os
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner

from structclip.cli.download import download
from structclip.datasets.downloads import DATASETS, download_dataset
from structclip.errors import StructclipError


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        data = self.server.files.get(self.path)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.requests.append((self.path, start))
        if data is None or start >= len(data):
            return self.send_error(404 if data is None else 416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(data) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
        self.end_headers()
        self.wfile.write(data[start : self.server.truncate_once.pop(self.path, None)])

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests, server.truncate_once = [], {}
        server.files = {
            f"/{name}/{file.name}": build_zip({"images/a.jpg": "a"}) if file.name.endswith(".zip") else b"[]"
            for name, files in DATASETS.items()
            for file in files
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_coco_is_readable_and_downloaded_once(mirror, make_jpeg, read_source, tmp_path):
    annotations = {}
    for seed, split in enumerate(("train2017", "val2017")):
        mirror.files[f"/coco/{split}.zip"] = build_zip({f"{split}/": "", f"{split}/{seed}.jpg": make_jpeg(seed)})
        annotations[f"annotations/captions_{split}.json"] = json.dumps(
            {"images": [{"id": 1, "file_name": f"{seed}.jpg"}], "annotations": [{"image_id": 1, "caption": split}]}
        )
    mirror.files["/coco/annotations_trainval2017.zip"] = build_zip(annotations)
    arguments = ["coco", "--out", str(tmp_path), "--mirror", mirror.url]

    result = CliRunner().invoke(download, arguments)
    assert (result.exit_code, result.stdout) == (0, f"{tmp_path / 'coco'}\n")
    assert "100%" in result.stderr
    assert read_source(tmp_path / "coco").captions == {"train2017/0.jpg": ["train2017"], "val2017/1.jpg": ["val2017"]}
    assert sum(file.stat().st_size for file in (tmp_path / "coco/.downloaded").iterdir()) == 0

    assert CliRunner().invoke(download, arguments).exit_code == 0
    assert len(mirror.requests) == 3


def test_the_command_downloads_every_dataset(mirror, tmp_path):
    result = CliRunner().invoke(download, [*DATASETS, "--out", str(tmp_path), "--mirror", mirror.url])
    assert result.exit_code == 0
    assert len(list(tmp_path.glob("sugarcrepe/data/*.json"))) == 7
    assert len(list(tmp_path.glob("sugarcrepe/plus/*.json"))) == 5
    assert len(list(tmp_path.glob("aro/visual_genome_*.json"))) == 2


def test_an_interrupted_download_resumes_at_its_offset(mirror, tmp_path):
    path, content = "/aro/vgr_vga_images.zip", os.urandom(3 << 20)
    mirror.files[path], mirror.truncate_once[path] = build_zip({"images/a.jpg": content}), 2 << 20
    with pytest.raises(StructclipError, match="run the command again to resume"):
        download_dataset("aro", tmp_path, mirror.url, retries=0)
    assert not (tmp_path / "aro/images").exists()

    download_dataset("aro", tmp_path, mirror.url, retries=0)
    assert (tmp_path / "aro/images/a.jpg").read_bytes() == content
    assert mirror.requests[-1] == (path, 2 << 20)


def test_existing_files_are_kept(mirror, write_file, tmp_path):
    existing_file = write_file("aro/images/a.jpg", "mine")
    download_dataset("aro", tmp_path, mirror.url)
    assert existing_file.read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("visual_genome_relation.json", None, "404"),
        ("visual_genome_relation.json", b"<html>Sign in</html>", "is corrupt"),
        ("vgr_vga_images.zip", b"<html>Sign in</html>", "is corrupt"),
        ("vgr_vga_images.zip", build_zip({"images/a.jpg": "whole"}).replace(b"whole", b"wrong"), "Bad CRC"),
        ("vgr_vga_images.zip", build_zip({"../outside.jpg": "x"}), "outside the directory"),
    ],
    ids=["missing", "page for JSON", "page for zip", "flipped bytes", "escaping name"],
)
def test_a_corrupt_file_is_an_error_and_is_downloaded_again(name, content, message, mirror, tmp_path):
    valid_content, mirror.files[f"/aro/{name}"] = mirror.files[f"/aro/{name}"], content
    with pytest.raises(StructclipError, match=message):
        download_dataset("aro", tmp_path, mirror.url, retries=0)
    assert [file.name for file in tmp_path.iterdir()] == ["aro"]

    mirror.files[f"/aro/{name}"] = valid_content
    download_dataset("aro", tmp_path, mirror.url)
    assert (tmp_path / "aro/images/a.jpg").read_text() == "a"
