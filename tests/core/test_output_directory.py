import errno
import multiprocessing
import os
import shutil

import pytest

from anyface_pl import UserError
from anyface_pl.core.file_io import atomic_write
from anyface_pl.core.output_directory import STATE_DIRECTORY_NAME, write_outputs

FIRST_RUN_FILES = {"results.json": "1", "table.csv": "1", "crops/a/0.png": "1"}
SECOND_RUN_FILES = {"results.json": "2", "crops/b/0.png": "2"}


def write_files(directory, contents):
    for name, text in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_text()
        for path in directory.rglob("*")
        if path.is_file() and STATE_DIRECTORY_NAME not in path.parts
    }


def run_command(directory, contents, command="predict", patterns=(), **options):
    with write_outputs(directory, command, patterns, **options) as staging_directory:
        write_files(staging_directory, contents)


def test_second_run_replaces_all_previous_outputs_and_nothing_else(tmp_path):
    run_command(tmp_path, FIRST_RUN_FILES)
    run_command(tmp_path, {"report.md": "report"}, "report")
    write_files(tmp_path, {"notes.txt": "user", "crops/.DS_Store": "finder"})
    run_command(tmp_path, SECOND_RUN_FILES, patterns=["results.json", "crops/**"])
    unrelated_files = {"report.md": "report", "notes.txt": "user", "crops/.DS_Store": "finder"}
    assert read_files(tmp_path) == SECOND_RUN_FILES | unrelated_files
    assert not (tmp_path / "crops/a").exists()


@pytest.mark.parametrize("name", ["results.json", "crops/b/0.png"])
@pytest.mark.parametrize("patterns", [(), ("results.json", "crops/**")])
def test_user_file_is_never_replaced(tmp_path, name, patterns):
    write_files(tmp_path, {name: "user"})
    has_started = False
    with (
        pytest.raises(UserError, match=f"{name} was not written by `anyface predict`"),
        write_outputs(tmp_path, "predict", patterns) as staging_directory,
    ):
        has_started = True
        write_files(staging_directory, SECOND_RUN_FILES)
    assert has_started == (not patterns)
    assert read_files(tmp_path) == {name: "user"}


def test_edited_output_is_treated_as_user_file(tmp_path):
    run_command(tmp_path, FIRST_RUN_FILES)
    write_files(tmp_path, {"table.csv": "edited"})
    with pytest.raises(UserError, match="edited"):
        run_command(tmp_path, FIRST_RUN_FILES)
    run_command(tmp_path, SECOND_RUN_FILES)
    assert read_files(tmp_path) == SECOND_RUN_FILES | {"table.csv": "edited"}


def test_copied_directory_is_reusable(tmp_path):
    run_command(tmp_path / "a", FIRST_RUN_FILES)
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy)
    run_command(tmp_path / "b", SECOND_RUN_FILES)
    assert read_files(tmp_path / "b") == SECOND_RUN_FILES


def test_legacy_outputs_are_replaced(tmp_path):
    write_files(tmp_path, FIRST_RUN_FILES)
    run_command(tmp_path, SECOND_RUN_FILES, find_legacy_outputs=lambda root: root.rglob("*"))
    assert read_files(tmp_path) == SECOND_RUN_FILES


def test_previous_output_is_rejected_as_input(tmp_path):
    run_command(tmp_path, FIRST_RUN_FILES)
    with pytest.raises(UserError, match="both an input and an output"):
        run_command(tmp_path, SECOND_RUN_FILES, input_paths=[tmp_path / "crops/a/0.png"])
    assert read_files(tmp_path) == FIRST_RUN_FILES


def test_concurrent_run_of_same_command_is_rejected(tmp_path):
    with write_outputs(tmp_path, "predict") as staging_directory:
        write_files(staging_directory, FIRST_RUN_FILES)
        with pytest.raises(UserError, match="Another `anyface predict`"):
            run_command(tmp_path, SECOND_RUN_FILES)
        run_command(tmp_path, {"report.md": "report"}, "report")
    assert read_files(tmp_path) == FIRST_RUN_FILES | {"report.md": "report"}


def run_until_killed(directory, completed_move_count):
    """Exit without cleanup after `completed_move_count` moves, or before any if it is None."""
    move_file, remaining_moves = shutil.move, iter(range(completed_move_count or 0))

    def move_or_exit(source, target):
        if next(remaining_moves, None) is None:
            os._exit(9)
        move_file(source, target)

    shutil.move = move_or_exit
    with write_outputs(directory, "predict") as staging_directory:
        write_files(staging_directory, SECOND_RUN_FILES)
        if completed_move_count is None:
            os._exit(9)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("completed_move_count", "expected"),
    [(None, FIRST_RUN_FILES), (0, {"results.json": "1"}), (1, {"results.json": "2"})],
)
def test_kill_never_mixes_runs_and_directory_is_reusable(tmp_path, completed_move_count, expected):
    run_command(tmp_path, FIRST_RUN_FILES)
    process = multiprocessing.get_context("fork").Process(
        target=run_until_killed, args=(tmp_path, completed_move_count)
    )
    process.start()
    process.join()
    assert process.exitcode == 9
    assert read_files(tmp_path) == expected
    run_command(tmp_path, {"results.json": "3"})
    assert read_files(tmp_path) == {"results.json": "3"}


def test_full_disk_error_names_path_and_preserves_previous_outputs(tmp_path):
    run_command(tmp_path, FIRST_RUN_FILES)
    for writer in (write_outputs(tmp_path, "predict"), atomic_write(tmp_path / "table.csv")):
        with pytest.raises(OSError, match=f"No space left on device: '{tmp_path}"), writer:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert read_files(tmp_path) == FIRST_RUN_FILES
