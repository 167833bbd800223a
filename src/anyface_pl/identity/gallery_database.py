"""The SQLite file of a gallery: its schema, permissions and transactions."""

import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from anyface_pl.core.errors import UserError, check_format_version

if TYPE_CHECKING:
    from anyface_pl.identity.embedder import Embedder

FORMAT_VERSION = 1

_APPLICATION_ID = int.from_bytes(b"anyF")
_LOCK_TIMEOUT_SECONDS = 120
# Crops are in a separate table, so that reading all embeddings loads no crop pages.
_SCHEMA = (
    "CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """CREATE TABLE faces (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL, digest BLOB NOT NULL, embedding BLOB NOT NULL,
        UNIQUE (name, digest))""",
    """CREATE TABLE crops (
        id INTEGER PRIMARY KEY REFERENCES faces ON DELETE CASCADE, png BLOB NOT NULL)""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


@contextmanager
def open_transaction(path: Path, *, write: bool = False) -> Iterator[sqlite3.Connection]:
    """Yield a connection. A missing gallery reads as empty, and reading creates no file."""
    is_empty = not path.exists() or not (write or path.stat().st_size)
    try:
        connection = sqlite3.connect(
            ":memory:" if is_empty else path.absolute(),
            timeout=_LOCK_TIMEOUT_SECONDS,
            isolation_level=None,
        )
        with closing(connection) as database:
            database.execute("PRAGMA foreign_keys = ON")
            database.execute("PRAGMA secure_delete = ON")
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            _ensure_schema(database, path, restrict_permissions=write and not is_empty)
            yield database
            database.commit()
    except sqlite3.Error as error:
        raise UserError(f"{path} cannot be used as a gallery: {error}.") from None


def _ensure_schema(database: sqlite3.Connection, path: Path, *, restrict_permissions: bool) -> None:
    is_new = not database.execute("SELECT 1 FROM sqlite_schema").fetchone()
    if not is_new:
        if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise UserError(f"{path} is another program's database, not a gallery.")
        version = database.execute("PRAGMA user_version").fetchone()[0]
        check_format_version(version, FORMAT_VERSION, path)
    if restrict_permissions:  # Before the first write, because the journal inherits the mode.
        path.chmod(0o600)
    for statement in _SCHEMA if is_new else ():
        database.execute(statement)


def read_properties(database: sqlite3.Connection) -> dict[str, str]:
    """Return the gallery's revision, and its embedder's fingerprint and location."""
    return dict(database.execute("SELECT key, value FROM facts"))


def record_revision(database: sqlite3.Connection, embedder: Embedder | None = None) -> None:
    """Invalidate every reader's cache, and record `embedder` as the gallery's."""
    properties = {"revision": uuid.uuid4().hex}
    if embedder:
        properties |= {"fingerprint": embedder.fingerprint, "location": embedder.location}
    database.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", properties.items())


def commit_and_vacuum(database: sqlite3.Connection) -> None:
    """Commit a deletion, and rewrite the file so that none of the deleted data remains."""
    record_revision(database)
    database.execute("COMMIT")
    # Deleted rows are zeroed, but pages that were split earlier may contain stale copies.
    database.execute("VACUUM")
