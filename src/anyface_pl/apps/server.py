"""The HTTP server of the Gradio apps. It binds to loopback, so no remote host can connect."""

import os
import secrets
import signal
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from anyface_pl.core.errors import UserError
from anyface_pl.core.image_io import MAX_FILE_BYTES

if TYPE_CHECKING:
    from fastapi import FastAPI
    from gradio import Blocks

_HOST = "127.0.0.1"
_DEFAULT_PORTS = range(7860, 7960)
_STATIC_DIRECTORY = Path(__file__).with_name("static")


@contextmanager
def launch_app(build_blocks: Callable[[], Blocks], port: int | None = None) -> Iterator[str]:
    """Serve an app from a thread, and yield its URL.

    Analytics, web fonts, run history and share links are disabled. Uploads are stored in a
    temporary directory with mode 0700, which is deleted when the context exits.

    Args:
        build_blocks: Builds the app. Called after Gradio's environment variables are set.
        port: The TCP port. The default is the first free port from 7860.
    """
    if find_spec("gradio") is None:
        raise UserError("This command needs Gradio: pip install 'anyface_pl[pages]'")
    import uvicorn

    with (
        _open_listener(port) as listener,
        tempfile.TemporaryDirectory(prefix="anyface-page-") as upload_directory,
    ):
        os.environ.update(GRADIO_ANALYTICS_ENABLED="False", GRADIO_TEMP_DIR=upload_directory)
        # `Blocks.launch` checks its own URL with short timeouts and through `http_proxy`, and
        # fails on a timeout or proxy error. A listening socket needs no check: it queues requests.
        asgi_app = _create_asgi_app(build_blocks())
        server = uvicorn.Server(
            uvicorn.Config(asgi_app, log_level="critical", timeout_graceful_shutdown=1)
        )
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://{_HOST}:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join()


def _open_listener(port: int | None) -> socket.socket:
    for candidate_port in [port] if port else _DEFAULT_PORTS:
        try:
            return socket.create_server((_HOST, candidate_port))
        except OSError as error:
            reason = os.strerror(error.errno or 0)
    raise UserError(f"Port {candidate_port} is not available ({reason}). Choose another --port.")


def _create_asgi_app(blocks: Blocks) -> FastAPI:
    import gradio
    from fastapi import FastAPI

    # static/app.js polls `instance_id` to detect that the server has stopped or restarted.
    instance_id = secrets.token_hex(8)
    asgi_app = FastAPI(openapi_url=None)
    asgi_app.add_api_route("/instance", lambda: instance_id)
    return gradio.mount_gradio_app(
        asgi_app,
        blocks,
        "/",
        server_name=_HOST,
        ssr_mode=False,
        mcp_server=False,
        enable_monitoring=False,
        run_history=False,
        footer_links=[],
        max_file_size=MAX_FILE_BYTES,
        theme=gradio.themes.Default(font=["system-ui"], font_mono=["monospace"]),
        css=(_STATIC_DIRECTORY / "app.css").read_text("utf-8"),
        head=f"<script>{(_STATIC_DIRECTORY / 'app.js').read_text('utf-8')}</script>",
    )


def serve_app(build_blocks: Callable[[], Blocks], port: int | None = None, query: str = "") -> None:
    """Serve an app until SIGINT, SIGTERM or SIGHUP. `query` is appended to the printed URL."""
    # Raise KeyboardInterrupt on these signals too, so that `launch_app` deletes the uploads.
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    with launch_app(build_blocks, port) as url, suppress(KeyboardInterrupt):
        print(f"Open {url}{query} in a browser. Ctrl-C stops the server.", flush=True)
        threading.Event().wait()
