"""Downloads, from a server that the test runs."""

import hashlib
import io
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.error import HTTPError

import pytest
import torch

import mpsarray as mp
from mpsarray import hub


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves one checkpoint under any name but "absent", and half of it as "short"."""
    torch.save({"w": torch.arange(50_000.0)}, file := io.BytesIO())

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404 if "absent" in self.path else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if "absent" not in self.path:
                self.wfile.write(body[: len(body) // 2] if "short" in self.path else body)

        def log_message(self, *args):
            server.requests += 1

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        body, server.requests = file.getvalue(), 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.hash = hashlib.sha256(body).hexdigest()[:8]
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_weights_are_downloaded_once_into_the_cache_of_pytorch(server):
    url = f"{server.url}/models/net-{server.hash}.pth?raw=1"
    assert hub.get_dir() == torch.hub.get_dir()
    for _ in range(2):
        state = hub.load_state_dict_from_url(url, check_hash=True)
        assert mp.equal(state["w"], mp.arange(50_000.0))
    assert torch.hub.load_state_dict_from_url(url)["w"][-1] == 49_999
    assert server.requests == 1


def test_the_folder_and_the_name_can_be_chosen(server, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(hub, "_folder", None)
    hub.set_dir(tmp_path / "a")
    hub.load_state_dict_from_url(server.url, file_name="x.pt", progress=False)
    assert not capsys.readouterr().err
    assert hub.load_state_dict_from_url(f"{server.url}/y", tmp_path / "b", "meta")["w"].is_meta
    assert "100%" in capsys.readouterr().err
    assert (tmp_path / "a/checkpoints/x.pt").read_bytes() == (tmp_path / "b/y").read_bytes()


@pytest.mark.parametrize(
    ("name", "error"),
    [("short", ConnectionError), ("absent", HTTPError), ("n-00.pt", RuntimeError)],
)
def test_a_failed_download_changes_nothing(server, tmp_path, name, error):
    (old := tmp_path / "old").write_text("kept")
    with pytest.raises(error):
        hub.download_url_to_file(f"{server.url}/{name}", old, "00", progress=False)
    with pytest.raises(error):
        hub.load_state_dict_from_url(f"{server.url}/{name}", tmp_path, check_hash=True)
    assert list(tmp_path.iterdir()) == [old] and old.read_text() == "kept"
