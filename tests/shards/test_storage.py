"""Remote datasets, served by a loopback HTTP/1.1 server with fault injection."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing import get_context

import fsspec
import pytest
import torch

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.synthetic import prepare_demo
from anyface_pl.shards import storage
from anyface_pl.shards.shard_set import ShardSet
from anyface_pl.shards.staging import stage_dataset
from tests.model_factories import TINY_OVERRIDES


@pytest.fixture(scope="module")
def data_root(tmp_path_factory):
    data_root = tmp_path_factory.mktemp("remote")
    prepare_demo(data_root / "demo", image_count=16)
    return data_root


@pytest.fixture
def server(data_root, monkeypatch):
    """`server.faults` lists the faults to inject into the next shard requests, in order."""
    monkeypatch.setattr(storage, "RETRY_DELAYS", (0, 0, 0))

    class FaultInjectingHandler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            path = data_root / self.path.lstrip("/")
            fault = server.faults.pop(0) if server.faults and path.suffix == ".tar" else None
            if fault == "unavailable" or not path.is_file():
                return self.send_error(503 if fault else 404)
            response_body, status = path.read_bytes(), 200
            if "Range" in self.headers and fault != "range_ignored":
                first_byte, last_byte = map(
                    int, self.headers["Range"].removeprefix("bytes=").split("-")
                )
                response_body, status = response_body[first_byte : last_byte + 1], 206
            response_body = response_body[:-9] if fault == "truncated" else response_body
            self.send_response(status)
            self.send_header("Content-Length", str(len(response_body)))
            self.end_headers()
            if self.command == "GET":
                server.requested_files.append(path.name)
                self.wfile.write(response_body[:-9] if fault == "disconnected" else response_body)
                self.close_connection = fault == "disconnected"
            return None

        def do_HEAD(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), FaultInjectingHandler) as server:
        server.faults, server.requested_files = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def read_images(dataset):
    return [sample.image_bytes for sample in dataset.read("train")]


def test_transient_faults_are_retried(server, data_root):
    dataset = ShardSet(f"{server.url}/demo")
    server.faults = ["unavailable"] * 4
    dataset.load_index("train")
    server.faults = ["unavailable", "truncated", "disconnected"]
    assert read_images(dataset) == read_images(ShardSet(data_root / "demo")) and not server.faults


@pytest.mark.parametrize(
    ("fault", "message"),
    [("truncated", r"Cannot read .*train-00000\.tar"), ("range_ignored", r"data\.stage")],
)
def test_persistent_faults_raise(server, fault, message):
    dataset = ShardSet(f"{server.url}/demo")
    dataset.load_index("train")
    server.faults = [fault] * 9
    with pytest.raises(UserError, match=message):
        read_images(dataset)


def test_missing_dataset_and_unknown_protocol_are_reported(server):
    with pytest.raises(UserError, match="not a prepared dataset"):
        ShardSet(f"{server.url}/missing")
    with pytest.raises(UserError, match="unknownprotocol"):
        ShardSet("unknownprotocol://bucket/dataset")


def test_object_store_is_readable(data_root):
    filesystem = fsspec.filesystem("memory")
    files = {f"/bucket/{path.name}": path.read_bytes() for path in (data_root / "demo").iterdir()}
    filesystem.pipe(files)
    assert read_images(ShardSet("memory://bucket")) == read_images(ShardSet(data_root / "demo"))
    filesystem.rm("/bucket", recursive=True)


@pytest.mark.timeout(60)
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_garbage_collection_in_forked_worker_preserves_parent_connection(server):
    dataset = ShardSet(f"{server.url}/demo")
    expected = read_images(dataset)

    def read_and_collect_garbage():
        assert read_images(dataset) == expected
        gc.collect()

    worker = get_context("fork").Process(target=read_and_collect_garbage)
    worker.start()
    worker.join()
    assert worker.exitcode == 0
    assert read_images(dataset) == expected


def test_staging_copies_once_and_rejects_truncated_files(server, data_root, tmp_path, monkeypatch):
    monkeypatch.setenv("NODE_DISK", str(tmp_path))
    datasets = [ShardSet(f"{server.url}/demo") for _ in range(3)]
    server.faults = ["truncated"] * 3
    with pytest.raises(UserError, match="truncated"):
        stage_dataset(datasets[0], "$NODE_DISK/stage")
    assert not list(tmp_path.rglob("*.tar"))
    server.faults, server.requested_files = [], []
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda dataset: stage_dataset(dataset, "$NODE_DISK/stage"), datasets))
    expected = read_images(ShardSet(data_root / "demo"))
    assert all(read_images(dataset) == expected for dataset in datasets)
    assert server.requested_files.count("train-00000.tar") == 1


def test_training_is_identical_from_directory_url_and_staged_copy(
    anyface, server, data_root, tmp_path
):
    variants = {
        "directory": [f"data.root={data_root}"],
        "url": [f"data.root={server.url}", "data.workers=1", "data.cache=16MB"],
        "staged": [f"data.root={server.url}", f"data.stage={tmp_path}/stage"],
    }
    common_overrides = [*TINY_OVERRIDES, "data.mix=demo", "trainer.fast_dev_run=2", "logger=csv"]
    for name, overrides in variants.items():
        status, output = anyface(
            "train", *common_overrides, *overrides, f"run_dir={tmp_path / name}"
        )
        assert status == 0, output
    expected, *actual = (
        torch.load(tmp_path / name / "last.ckpt")["state_dict"] for name in variants
    )
    torch.testing.assert_close(actual, [expected, expected], rtol=0, atol=0)
    assert list((tmp_path / "stage").rglob("*.tar"))
