import os
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from anyface_pl.core.errors import UserError
from anyface_pl.core.image_io import decode_image
from anyface_pl.identity.embedder import load_embedder
from anyface_pl.identity.gallery import Gallery
from tests.identity.fake_models import make_patch, write_onnx_embedder

# Enrolls people with three random crops each. In mode "kill", it is then killed in the middle of a
# transaction that exceeds SQLite's page cache, and has therefore spilled to the file.
WRITER_SCRIPT = """
import os, sys, types, numpy as np
from anyface_pl.identity import gallery
path, prefix, person_count, mode = sys.argv[1:]
embed_crops = lambda crops: np.ones((len(crops), 4)) / 2
embedder = types.SimpleNamespace(fingerprint="f", location="l", embed_crops=embed_crops)
rng = np.random.default_rng(list(prefix.encode()))
make_noise = lambda count: rng.integers(256, size=(count, 160, 160, 3), dtype=np.uint8)
for index in range(int(person_count)):
    gallery.Gallery(path).add(f"{prefix}{index}", make_noise(3), embedder)
if mode == "kill":
    gallery.record_revision = lambda *_, **__: os.kill(os.getpid(), 9)
    gallery.Gallery(path).add("interrupted", make_noise(60), embedder)
"""


def start_writer(path, prefix, person_count, mode="exit"):
    return subprocess.Popen(
        [sys.executable, "-c", WRITER_SCRIPT, path, prefix, str(person_count), mode]
    )


def make_crops(person_id, photo_count=1):
    return [
        make_patch(person_id, 160, photo_index=photo_index) for photo_index in range(photo_count)
    ]


def test_concurrent_processes_lose_no_enrollment():
    writers = [start_writer("g.db", prefix, 12) for prefix in "ab"]
    assert [process.wait() for process in writers] == [0, 0]
    assert Gallery("g.db").count_photos() == {
        f"{prefix}{index}": 3 for prefix in "ab" for index in range(12)
    }


def test_concurrent_threads_lose_no_enrollment(embedder):
    gallery = Gallery()
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(lambda index: gallery.add(f"p{index}", make_crops(index), embedder), range(12))
        )
    assert len(gallery.read_faces(embedder).names) == 12


def test_kill_during_enrollment_rolls_back_only_that_transaction():
    assert start_writer("g.db", "a", 2, "kill").wait() == -signal.SIGKILL
    assert Path("g.db").stat().st_size > 2_000_000
    assert stat.S_IMODE(Path("g.db-journal").stat().st_mode) == 0o600
    assert Gallery("g.db").count_photos() == {"a0": 3, "a1": 3}
    assert len(Gallery("g.db").read_photos("a1")) == 3
    assert start_writer("g.db", "b", 1).wait() == 0


def test_remove_leaves_no_residual_data_on_disk(embedder):
    gallery = Gallery()
    for index in range(20):
        gallery.add("Wilhelmina" if index % 5 == 0 else f"p{index}", make_crops(index), embedder)
    enrolled_faces = gallery.read_faces(embedder)
    byte_patterns = [b"Wilhelmina", *(png[100:164] for _, png in gallery.read_photos("Wilhelmina"))]
    byte_patterns += [
        row.tobytes()[:64]
        for row in enrolled_faces.embeddings[enrolled_faces.names == "Wilhelmina"]
    ]
    assert all(pattern in gallery.path.read_bytes() for pattern in byte_patterns)
    assert gallery.remove("Wilhelmina") == 4
    assert list(gallery.path.parent.iterdir()) == [gallery.path]
    assert not any(pattern in gallery.path.read_bytes() for pattern in byte_patterns)
    assert len(gallery.read_faces(embedder).names) == 16


def test_file_is_private_under_any_umask(embedder):
    previous_umask = os.umask(0)
    try:
        Gallery().add("Ada", make_crops(1), embedder)
    finally:
        os.umask(previous_umask)
    assert stat.S_IMODE(Gallery().path.stat().st_mode) == 0o600


def test_other_embedder_is_rejected_until_reembedding(embedder, model_directory):
    gallery, other_embedder = (
        Gallery(),
        load_embedder(write_onnx_embedder(Path("other.onnx"), pool_size=28)),
    )
    gallery.add("Ada", make_crops(1, 70), embedder)
    same_weights_embedder = load_embedder(model_directory / "uncalibrated.onnx")
    gallery.add("Bo", make_crops(2), same_weights_embedder)
    for operation in (
        lambda: gallery.add("Cy", make_crops(3), other_embedder),
        lambda: gallery.read_faces(other_embedder),
    ):
        with pytest.raises(UserError, match="another model"):
            operation()
    assert gallery.reembed(other_embedder) == 71
    expected = other_embedder.embed_crops(np.stack(make_crops(1, 70) + make_crops(2)))
    np.testing.assert_allclose(gallery.read_faces(other_embedder).embeddings, expected, atol=1e-6)


def test_embeddings_are_read_again_only_after_a_change(embedder):
    reader = Gallery()
    Gallery().add("Ada", make_crops(1), embedder)
    assert reader.read_faces(embedder) is reader.read_faces(embedder)
    Gallery().add("Bo", make_crops(2), embedder)
    assert list(reader.read_faces(embedder).names) == ["Ada", "Bo"]


def test_names_are_normalized_and_photos_are_deduplicated(embedder):
    gallery, sql_name = Gallery(), "x'); DROP TABLE faces; --"
    assert gallery.add("Zo\u00eb  Lee", make_crops(1), embedder) == 1
    assert gallery.add(" Zoe\u0308 Lee", make_crops(1, 2), embedder) == 1
    gallery.add(sql_name, make_crops(2), embedder)
    assert gallery.count_photos() == {"Zo\u00eb Lee": 2, sql_name: 1}
    with pytest.raises(UserError, match="is not in"):
        gallery.remove("%")


@pytest.mark.parametrize("name", [" ", "Unknown", "a\x1b[2J", "x" * 201])
def test_invalid_names_are_rejected(name, embedder):
    with pytest.raises(UserError, match="name"):
        Gallery().add(name, make_crops(1), embedder)


def test_other_files_are_rejected_and_unmodified(embedder):
    Path("notes.txt").write_text("not a database, " * 20)
    with closing(sqlite3.connect("foreign.db")) as database:
        database.execute("CREATE TABLE faces (x)")
    Gallery("newer.db").add("Ada", make_crops(1), embedder)
    with closing(sqlite3.connect("newer.db")) as database:
        database.execute("PRAGMA user_version = 2")
    cases = {
        "notes.txt": "not a database",
        "foreign.db": "another program",
        "newer.db": "version 2",
    }
    for name, message in cases.items():
        original_state = Path(name).read_bytes(), Path(name).stat().st_mode
        with pytest.raises(UserError, match=message):
            Gallery(name).add("Bo", make_crops(2), embedder)
        assert (Path(name).read_bytes(), Path(name).stat().st_mode) == original_state


def test_one_photo_is_removed_and_person_is_renamed(embedder):
    gallery = Gallery()
    gallery.add("Wilhelmina", make_crops(1, 3), embedder)
    gallery.add("Bo", make_crops(2), embedder)
    first_photo, second_photo, third_photo = gallery.read_photos("Wilhelmina")
    assert gallery.remove("Wilhelmina", second_photo.digest) == 1
    with pytest.raises(UserError, match="enrolled already"):
        gallery.rename("Wilhelmina", "Bo")
    gallery.rename("Wilhelmina", "Ada")
    assert gallery.read_photos("Ada") == [first_photo, third_photo]
    assert list(gallery.read_faces(embedder).names) == ["Ada", "Ada", "Bo"]
    assert b"Wilhelmina" not in gallery.path.read_bytes()
    assert second_photo.png[100:164] not in gallery.path.read_bytes()


def test_version_1_gallery_accepts_its_embedder():
    for path in (Path(__file__).parents[1] / "fixtures" / "version_1").glob("gallery*"):
        shutil.copy(path, path.name)
    gallery = Gallery("gallery.sqlite")
    embedder = load_embedder(gallery.read_embedder_location())
    assert gallery.count_photos() == {"Ada": 2, "Zo\u00eb": 1}
    photos = [photo for name in gallery.count_photos() for photo in gallery.read_photos(name)]
    expected = embedder.embed_crops(np.stack([decode_image(photo.png, "crop") for photo in photos]))
    np.testing.assert_allclose(gallery.read_faces(embedder).embeddings, expected, atol=1e-6)
    with pytest.raises(UserError, match="another model"):
        gallery.read_faces(load_embedder(write_onnx_embedder(Path("other.onnx"), pool_size=28)))
    assert gallery.add("Cy", make_crops(3), embedder) == 1
    assert len(Gallery("gallery.sqlite").read_faces(embedder).names) == 4
