"""Writing a command's outputs into a directory that may also contain other files.

A command writes into a staging directory, and its files are moved to their destinations only
on success. `DIR/.anyface/COMMAND.json` records the checksum of each. A later run of that command
replaces exactly the recorded files that are unchanged, so it never deletes the user's files, the
user's edits or another command's outputs. A command that records the input of each output retains
the outputs of all other inputs.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from anyface_pl.core.errors import UserError, check_format_version
from anyface_pl.core.file_io import annotate_os_errors, atomic_write, sync_file

FORMAT_VERSION = 1
STATE_DIRECTORY_NAME = ".anyface"


class FileSignature(NamedTuple):
    """Identifies the contents of a file. `mtime_ns` only avoids rehashing the file."""

    size: int
    mtime_ns: int
    sha256: str

    @classmethod
    def from_path(cls, path: Path) -> FileSignature:
        """Hash the file at `path`."""
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        file_stat = path.stat()
        return cls(file_stat.st_size, file_stat.st_mtime_ns, digest)

    def matches(self, path: Path) -> bool:
        """Return whether `path` is a regular file with these contents."""
        if (
            path.is_symlink()
            or not path.is_file()
            or (file_stat := path.stat()).st_size != self.size
        ):
            return False
        return file_stat.st_mtime_ns == self.mtime_ns or self.from_path(path).sha256 == self.sha256


class OutputManifest:
    """The record of the files that `command` wrote under `directory`."""

    def __init__(self, directory: Path, command: str) -> None:
        self.directory = directory
        self.path = directory / STATE_DIRECTORY_NAME / f"{command}.json"

    def read_unchanged_files(self) -> dict[Path, FileSignature]:
        """Return the recorded files that still have their recorded contents."""
        entries, _ = self._read()
        return {
            self.directory / name: signature
            for name, signature in entries
            if not name.is_absolute()
            and ".." not in name.parts
            and signature.matches(self.directory / name)
        }

    def read_input_digests(self) -> dict[Path, str]:
        """Return the digest of the input of each recorded file that has one."""
        return self._read()[1]

    def _read(self) -> tuple[list[tuple[Path, FileSignature]], dict[Path, str]]:
        if not self.path.exists():
            return [], {}
        try:
            payload = json.loads(self.path.read_bytes())
            check_format_version(payload["format"], FORMAT_VERSION, self.path)
            entries = [(Path(name), FileSignature(*fields)) for name, *fields in payload["files"]]
            digests = {self.directory / name: digest for name, digest in payload.get("inputs", [])}
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self.path} is corrupt ({error}). Choose another --out.") from None
        return entries, digests

    def write(
        self,
        entries: Iterable[tuple[Path, FileSignature]],
        input_digests: Mapping[Path, str] | None = None,
    ) -> None:
        """Replace the manifest. A path may be listed with several signatures."""
        files = [[path.relative_to(self.directory).as_posix(), *fields] for path, fields in entries]
        payload: dict[str, object] = {"format": FORMAT_VERSION, "files": files}
        if input_digests:
            payload["inputs"] = [
                [path.relative_to(self.directory).as_posix(), digest]
                for path, digest in input_digests.items()
            ]
        with atomic_write(self.path) as temporary_path:
            temporary_path.write_text(json.dumps(payload))


@contextmanager
def lock_output_directory(directory: Path, command: str) -> Iterator[None]:
    """Create `directory` and acquire its lock for `command`, or raise `UserError` immediately.

    The operating system releases the lock of a killed process. An `OSError` without a filename
    that the block raises has its filename set to `directory`.
    """
    from filelock import FileLock, Timeout  # filelock imports asyncio, which slows `--help`.

    if directory.exists() and not directory.is_dir():
        raise UserError(f"{directory} is a file. Pass a directory as --out.")
    state_directory = directory / STATE_DIRECTORY_NAME
    state_directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(state_directory / f"{command}.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(
            f"Another `anyface {command}` is writing to {directory}. Wait for it to finish, or "
            "choose another --out."
        ) from None
    try:
        with annotate_os_errors(directory):
            yield
    finally:
        lock.release()


@contextmanager
def write_outputs(
    directory: Path,
    command: str,
    patterns: Iterable[str] = (),
    *,
    input_paths: Iterable[Path] = (),
    find_legacy_outputs: Callable[[Path], Iterable[Path]] = lambda directory: (),
    input_digests: Mapping[Path, str] | None = None,
) -> Iterator[Path]:
    """Yield a staging directory whose files replace the previous outputs of `command`.

    If the block raises or the process is killed, the previous outputs are unchanged.

    Args:
        directory: the output directory, which is created if necessary.
        command: the owner of the outputs. Different commands may share `directory`.
        patterns: globs, relative to `directory`, of the files that this run will write. They make
            a conflict fail before the work starts; the staged files are checked again at the end.
        input_paths: the files that this run reads, none of which may be a previous output.
        find_legacy_outputs: returns the files in `directory` that a release without manifests
            wrote for `command`. It is called only if there is no manifest.
        input_digests: the digest of the input of each file that this run will write, by its path
            relative to `directory`. If given, a previous output is replaced only by a new output
            of the same input, and all others are retained.

    Yields:
        An empty directory on the file system of `directory`.

    Raises:
        UserError: `command` is already writing to `directory`, or a file other than an
            unchanged output of `command` would be replaced.
    """
    with lock_output_directory(directory, command):
        manifest = OutputManifest(directory, command)
        if not manifest.path.exists():
            legacy_paths = [path for path in find_legacy_outputs(directory) if path.is_file()]
            if legacy_paths:
                manifest.write((path, FileSignature.from_path(path)) for path in legacy_paths)
        previous_outputs = manifest.read_unchanged_files()
        _check_inputs(input_paths, previous_outputs)
        _check_conflicts(_find_matching_files(directory, patterns), previous_outputs, manifest)

        staging_directory = manifest.path.with_suffix(".staging")
        shutil.rmtree(staging_directory, ignore_errors=True)  # Stale if a run was killed.
        staging_directory.mkdir()
        try:
            yield staging_directory
            _commit_outputs(staging_directory, manifest, input_digests)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


def _find_matching_files(directory: Path, patterns: Iterable[str]) -> Iterator[Path]:
    """Yield matches other than directories and hidden files, such as `.DS_Store`."""
    for pattern in patterns:
        for path in directory.glob(f"{pattern}/*" if pattern.endswith("**") else pattern):
            is_hidden = any(part.startswith(".") for part in path.relative_to(directory).parts)
            if not is_hidden and not path.is_dir():
                yield path


def _check_inputs(input_paths: Iterable[Path], previous_outputs: Iterable[Path]) -> None:
    if output_paths := {path.resolve() for path in previous_outputs}:
        for path in input_paths:
            if path.resolve() in output_paths:
                raise UserError(f"{path} is both an input and an output. Choose another --out.")


def _check_conflicts(
    paths: Iterable[Path], previous_outputs: dict[Path, FileSignature], manifest: OutputManifest
) -> None:
    for path in paths:
        if path not in previous_outputs and os.path.lexists(path):
            raise UserError(
                f"{path} was not written by `anyface {manifest.path.stem}`, or has been edited "
                "since, so it will not be replaced. Move it, or choose another --out."
            )


def _commit_outputs(
    staging_directory: Path, manifest: OutputManifest, input_digests: Mapping[Path, str] | None
) -> None:
    """Delete the replaced outputs, and move the staged files to the output directory."""
    directory = manifest.directory
    staged_paths = {
        directory / path.relative_to(staging_directory): path
        for path in sorted(staging_directory.rglob("*"), key=lambda path: len(path.parts))
        if path.is_file()
    }
    previous_outputs = manifest.read_unchanged_files()
    replaced_outputs = previous_outputs
    digests: dict[Path, str] = {}
    if input_digests is not None:
        recorded_digests = manifest.read_input_digests()
        new_digests = {path: input_digests[path.relative_to(directory)] for path in staged_paths}
        replaced_outputs = {
            path: signature
            for path, signature in previous_outputs.items()
            if path in new_digests and recorded_digests.get(path) == new_digests[path]
        }
        digests = recorded_digests | new_digests
    _check_conflicts(staged_paths, replaced_outputs, manifest)

    # Every operation that can fail with ENOSPC precedes the first deletion.
    new_outputs = {
        path: FileSignature.from_path(staged_path) for path, staged_path in staged_paths.items()
    }
    for path, staged_path in staged_paths.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.parent == directory:  # Syncing each of thousands of crops would take minutes.
            sync_file(staged_path)
    # The manifest lists both runs' files, so it remains valid if the process is killed below.
    manifest.write([*previous_outputs.items(), *new_outputs.items()], digests)

    # Top-level files contain the main results, so they are deleted last and moved in first.
    first_path = next(iter(staged_paths), None)
    for path in sorted(replaced_outputs, key=lambda path: -len(path.parts)):
        if path != first_path and input_digests is None:  # Otherwise each move replaces one file.
            path.unlink()
    for path, staged_path in staged_paths.items():
        shutil.move(staged_path, path)
    remove_empty_parents(replaced_outputs, directory)


def remove_empty_parents(paths: Iterable[Path], root_directory: Path) -> None:
    """Remove the empty directories between each of `paths` and `root_directory`."""
    parents = {parent for path in paths for parent in path.relative_to(root_directory).parents[:-1]}
    for parent in sorted(parents, reverse=True):
        with suppress(OSError):
            (root_directory / parent).rmdir()
