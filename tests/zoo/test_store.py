import dataclasses
import functools
import gzip
import hashlib
import http.server
import io
import re
import socket
import sys
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest

from tests.zoo.scripts import write
from zoo.data import DataError, File, Store, files, registry
from zoo.data import store as stores

CONTENT = b"to be\n"
DIGEST = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def listed(monkeypatch):
    def add(name="a.txt", digest=DIGEST, url="http://127.0.0.1/{name}", **more):
        entry = registry.DataSet("Toy", "its makers", "CC0", url, {name: digest}, **more)
        monkeypatch.setitem(registry.DATA_SETS, "toy", entry)

    return add


@pytest.fixture
def served(listed, monkeypatch):
    """The folder that a loopback server offers as the source of the data set "toy"."""
    folder = Path("served").absolute()
    folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        listed(url=f"http://127.0.0.1:{server.server_port}/{{name}}")
        monkeypatch.delenv("NNKIT_OFFLINE")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def test_data_at_hand_needs_no_downloader(listed, monkeypatch):
    listed()
    write("data/toy/a.txt", CONTENT)
    monkeypatch.setitem(sys.modules, "pooch", None)
    assert Store("data").file("toy/a.txt").content == CONTENT and "pooch" not in vars(stores)


def test_a_missing_file_is_downloaded_once(served):
    write(served / "a.txt", CONTENT)
    assert Store("data").file("toy/a.txt").content == CONTENT
    (served / "a.txt").unlink()
    store = Store("data")
    assert store.file("toy/a.txt").content == CONTENT and store.is_published
    assert store.used["toy"]["credit"] == "its makers"
    assert list(Path("data/toy").iterdir()) == [Path("data/toy/a.txt")]


@pytest.mark.parametrize(("content", "cause"), [(None, "status 404"), (b"to", "does not give")])
def test_a_failed_download_leaves_nothing_and_says_what_to_put_where(served, content, cause):
    if content is not None:
        write(served / "a.txt", content)
    with pytest.raises(DataError, match=f"{cause}.* as data/toy/a.txt"):
        Store("data").file("toy/a.txt")
    assert not list(Path("data/toy").iterdir())


def test_without_a_connection_the_error_says_what_to_put_where(served):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/a.txt"
        registry.DATA_SETS["toy"] = dataclasses.replace(registry.DATA_SETS["toy"], url=url)
        with pytest.raises(DataError, match=f"Get {url} and save it as data/toy/a.txt"):
            Store("data").file("toy/a.txt")


def test_offline_nothing_is_asked_for(served, monkeypatch):
    write(served / "a.txt", CONTENT)
    monkeypatch.setenv("NNKIT_OFFLINE", "1")
    with pytest.raises(DataError, match="NNKIT_OFFLINE.*save it as data/toy/a.txt"):
        Store("data").file("toy/a.txt")


def test_a_file_that_differs_is_kept_and_loses_the_published_figures(listed, capsys):
    listed()
    write("data/toy/a.txt", "not to be")
    store = Store("data")
    assert store.file("toy/a.txt").text() == "not to be" and not store.is_published
    assert "not the published file" in capsys.readouterr().err


def packed(name, members):
    archive = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
            for path, content in members.items():
                zipped.writestr(path, content)
    else:
        with tarfile.open(fileobj=archive, mode="w:gz") as tar:
            for path, content in members.items():
                entry = tarfile.TarInfo(path)
                entry.size = len(content)
                tar.addfile(entry, io.BytesIO(content))
    return archive.getvalue()


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_an_archives_checksum_is_of_its_listed_members(listed, name):
    listing = f"{DIGEST}  x.txt\n{DIGEST}  y.txt\n".encode()
    listed(name, hashlib.sha256(listing).hexdigest(), members=r"\w\.txt")
    write(f"data/toy/{name}", packed(name, {"in/y.txt": CONTENT, "x.txt": CONTENT, "read.me": b""}))
    store = Store("data")
    assert list(store.members(f"toy/{name}")) == ["x.txt", "y.txt"] and store.is_published
    with pytest.raises(DataError, match="has no z.txt"):
        store.members(f"toy/{name}", "z.txt")


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_damaged_and_oversized_archives_are_refused(name, monkeypatch):
    whole = packed(name, {"x.txt": bytes(5000)})
    with pytest.raises(DataError, match="not a whole"):
        File(name, whole[: len(whole) // 2]).members(".*")
    monkeypatch.setattr(files, "MOST_BYTES", 4000)
    with pytest.raises(DataError, match="more than 4,000 bytes"):
        File(name, whole).members(".*")
    with pytest.raises(DataError, match="limit of 4,000 bytes"):
        File("a.gz", gzip.compress(bytes(5000))).gunzipped()


def test_every_data_set_has_a_source_checksums_and_its_row_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/zoo.md").read_text("utf-8")
    for key, data_set in registry.DATA_SETS.items():
        assert data_set.url.startswith("https://") and f"| `{key}` |" in manual
        assert key == "sunspots" or all(
            re.fullmatch("[0-9a-f]{64}", x) for x in data_set.files.values()
        )
