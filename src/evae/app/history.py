"""Every change that the page made to a sheet, in an SQLite file beside it."""

import json
import sqlite3
from dataclasses import astuple
from pathlib import Path
from typing import Any

from evae.app.sheet import Change

_TABLES = """
CREATE TABLE IF NOT EXISTS actions (
    number INTEGER PRIMARY KEY AUTOINCREMENT, time TEXT DEFAULT CURRENT_TIMESTAMP, classes TEXT, undoes INTEGER
);
CREATE TABLE IF NOT EXISTS changes (action INTEGER, id TEXT, before TEXT, after TEXT, picked TEXT);
CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT);
"""


class History:
    """Each method has committed when it returns. The caller keeps threads apart."""

    def __init__(self, path: Path) -> None:
        self.connection = sqlite3.connect(path, check_same_thread=False)
        self.connection.executescript(_TABLES)

    def close(self) -> None:
        self.connection.close()

    def get(self, name: str, default: Any) -> Any:
        found = self.connection.execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
        return json.loads(found[0]) if found else default

    def put(self, name: str, value: Any) -> None:
        with self.connection:
            self.connection.execute("REPLACE INTO settings VALUES (?, ?)", (name, json.dumps(value)))

    def add(self, changes: list[Change], classes: list[str] | None = None, undoes: int | None = None) -> int:
        """The action's number. `classes` are those before it, if it changes them."""
        with self.connection as database:
            number = database.execute(
                "INSERT INTO actions (classes, undoes) VALUES (?, ?)", (json.dumps(classes), undoes)
            ).lastrowid
            database.executemany("INSERT INTO changes VALUES (?, ?, ?, ?, ?)", [(number, *astuple(c)) for c in changes])
        assert number
        return number

    def withdraw(self, number: int) -> None:
        """An action that did not reach the sheet."""
        with self.connection as database:
            database.execute("DELETE FROM changes WHERE action = ?", (number,))
            database.execute("DELETE FROM actions WHERE number = ?", (number,))

    def undoable(self) -> int | None:
        """The latest action that has not been undone, and is not itself an undoing."""
        query = """SELECT MAX(number) FROM actions WHERE undoes IS NULL
            AND number NOT IN (SELECT undoes FROM actions WHERE undoes IS NOT NULL)"""
        number: int | None = self.connection.execute(query).fetchone()[0]
        return number

    def action(self, number: int) -> tuple[list[Change], list[str] | None]:
        rows = self.connection.execute("SELECT id, before, after, picked FROM changes WHERE action = ?", (number,))
        changes = [Change(*row) for row in rows]
        (classes,) = self.connection.execute("SELECT classes FROM actions WHERE number = ?", (number,)).fetchone()
        return changes, json.loads(classes)

    def latest(self) -> dict[str, Change]:
        """Of each image."""
        rows = self.connection.execute("SELECT id, before, after, picked FROM changes ORDER BY rowid")
        return {row[0]: Change(*row) for row in rows}
