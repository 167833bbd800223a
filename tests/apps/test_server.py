import os
import socket
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from anyface_pl import UserError
from anyface_pl.apps.detection_app import DetectionApp
from anyface_pl.apps.server import launch_app
from tests.inference.fake_detector import make_patch_predictor

pytestmark = pytest.mark.slow


def test_server_binds_loopback_restricts_uploads_and_ignores_proxy(monkeypatch):
    pytest.importorskip("gradio")
    with socket.socket() as refusing_proxy:
        refusing_proxy.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{refusing_proxy.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        build_blocks = DetectionApp(make_patch_predictor()).build_blocks
        with launch_app(build_blocks) as url:
            with build_opener(ProxyHandler({})).open(url) as response:
                assert b"Find faces" in response.read()
            port, connections = urlsplit(url).port, psutil.Process().net_connections()
            assert {
                connection.laddr.ip for connection in connections if connection.laddr.port == port
            } == {"127.0.0.1"}
            upload_directory = Path(os.environ["GRADIO_TEMP_DIR"])
            assert upload_directory.stat().st_mode & 0o077 == 0
            with pytest.raises(UserError, match="--port"), launch_app(build_blocks, port):
                pass
    assert not upload_directory.exists()
