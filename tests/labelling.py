"""A labelling session that a test drives, as the page would or through a browser."""

import json
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager

import uvicorn
from helpers import bars, save_image

from evae import cli
from evae.app import server

NAMES = ["level", "upright", "square"]


def folder_of_bars(folder, count=60):
    """Returns each file's class."""
    for number, image in enumerate(bars(count)[0]):
        save_image(folder / f"{number:03}.png", image)
    return {f"{number:03}.png": NAMES[number % 3] for number in range(count)}


class Client:
    def __init__(self, url, session=None):
        self.url, self.session = url, session

    def fetch(self, path, body=None, **headers):
        """The status, the headers and the content."""
        request = urllib.request.Request(path if "://" in path else self.url + path, body, headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
                return response.status, response.headers, response.read()
        except urllib.error.HTTPError as error:
            return error.code, error.headers, error.read()

    def get(self, path="state"):
        return json.loads(self.fetch(path)[2])

    def send(self, do, **values):
        return json.loads(self.fetch("command", json.dumps({"do": do, **values}).encode())[2])

    def label(self, id, label, before="", picked="random"):
        """The error, if there is one."""
        return self.send("label", seen={self.session.labels.row_of[id]: before}, label=label, picked=picked).get(
            "error"
        )

    def undo(self):
        return self.send("undo", number=self.get()["undoable"])

    def until(self, condition, seconds=30):
        deadline = time.monotonic() + seconds
        while not condition(state := self.get()):
            assert time.monotonic() < deadline, state
            time.sleep(0.02)
        return state


@contextmanager
def labelling(monkeypatch, *arguments):
    """`evae label`, in a thread."""
    ready, found = threading.Event(), {}

    def application(session, token):
        found.update(session=session, token=token, app=(app := make(session, token)))
        return app

    def run(self, sockets):
        found.update(server=self, port=sockets[0].getsockname()[1])
        ready.set()
        serve(self, sockets)

    def command():
        try:
            found["status"] = cli.run(["label", *map(str, arguments), "--no-browser"])
        finally:
            ready.set()

    make, serve = server.application, uvicorn.Server.run
    with monkeypatch.context() as patch:
        patch.setattr(server, "application", application)
        patch.setattr(uvicorn.Server, "run", run)
        (thread := threading.Thread(target=command, daemon=True)).start()
        ready.wait()
    client = Client(f"http://127.0.0.1:{found['port']}/{found['token']}/", found["session"])
    client.app = found["app"]
    try:
        yield client
    finally:
        found["server"].should_exit = found["server"].force_exit = True
        thread.join()
