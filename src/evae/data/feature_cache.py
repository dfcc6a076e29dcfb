"""A backbone's features of a user's images, each computed once and then kept for every later run."""

import sqlite3
from contextlib import suppress

from evae.data import storage


class FeatureCache:
    """`found` is what it holds of `keys`. A damaged cache is made anew, and one that is unusable is done without."""

    def __init__(self, name: str, keys: list[bytes]) -> None:
        folder = storage.cache_folder("features")
        for path in [*([folder / f"{name}.sqlite"] * 2 if folder else []), None]:
            try:
                self.connection = sqlite3.connect(path or ":memory:", timeout=600)
                self.connection.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB)")
                rows = (self.connection.execute("SELECT * FROM features WHERE key = ?", (key,)) for key in keys)
                self.found: dict[bytes, bytes] = dict(row for each in rows for row in each)
                return
            except sqlite3.Error:
                with suppress(OSError, AttributeError):
                    self.close()
                    path.unlink()  # type: ignore[union-attr]

    def add(self, new: dict[bytes, bytes]) -> None:
        self.found |= new
        with suppress(sqlite3.Error), self.connection:  # On a full disk, they are only not kept.
            self.connection.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", new.items())

    def close(self) -> None:
        self.connection.close()
