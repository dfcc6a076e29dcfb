"""The page's server. It listens on loopback, and answers only within an address that holds a random token."""

import json
import secrets
import socket
import threading
import webbrowser
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from evae.app.session import Session
from evae.errors import EvaeError, check_range

_HOSTS = ("127.0.0.1", "localhost")  # With any port, since a tunnel may have another.
_HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "same-origin", "X-Content-Type-Options": "nosniff"}
_HEADERS |= {"X-Frame-Options": "DENY", "Cross-Origin-Resource-Policy": "same-origin"}


class Command(msgspec.Struct, forbid_unknown_fields=True):
    do: Literal["label", "undo", "skip", "unskip", "add", "move", "rename", "restore", "forget", "train"]
    seen: dict[int, str] = {}  # Rows, with the labels that the page showed for them.
    label: str = ""
    picked: str = ""
    name: str = ""
    number: int = 0


class Guard:
    """`entry` leads to the page once. It is what a browser is started with, where others could read the command."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app, self.token, self.entry = app, token, secrets.token_urlsafe(24)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        headers, given = Headers(scope=scope), scope["path"].strip("/").partition("/")[0].encode()
        host, app = headers.get("host", ""), self.app
        if host.partition(":")[0] not in _HOSTS or headers.get("origin", f"http://{host}") != f"http://{host}":
            app = PlainTextResponse("This page answers only to itself, on this machine.", 403)
        elif secrets.compare_digest(given, self.entry.encode()):
            app, self.entry = RedirectResponse(f"/{self.token}/"), secrets.token_urlsafe(24)
        elif not secrets.compare_digest(given, self.token.encode()):
            app = PlainTextResponse("Open the whole address that `evae label` printed. Each start has a new one.", 403)
        await app(scope, receive, with_headers)


def application(session: Session, token: str) -> Guard:
    def row_of(value: int) -> int:
        check_range("The image's number", value, 0, len(session.data) - 1)
        return value

    def number(request: Request, name: str, default: Any) -> Any:
        return (
            msgspec.convert(request.query_params[name], int, strict=False) if name in request.query_params else default
        )

    def locked(work: Callable[[Request], Any]) -> Callable[[Request], Response]:
        def respond(request: Request) -> Response:
            with session.lock:
                return _json(work(request))

        return respond

    def perform(command: Command) -> Response:
        labels, rows = session.labels, [*map(row_of, command.seen)]
        actions: dict[str, Callable[[], Any]] = {
            "label": lambda: session.label(command.seen, command.label, command.picked),
            "undo": lambda: [session.item(*each) for each in labels.undo(command.number).items()],
            "skip": lambda: session.set_skipped(session.skipped.union(rows)),
            "unskip": lambda: session.set_skipped(set()),
            "add": lambda: labels.add_class(command.name),
            "move": lambda: labels.move_class_up(command.label),
            "rename": lambda: labels.rename_class(command.label, command.name),
            "restore": lambda: labels.settle_missing(True),
            "forget": lambda: labels.settle_missing(False),
            "train": session.train,
        }
        with session.lock:
            return _json({"result": actions[command.do](), "state": session.state()})

    async def command(request: Request) -> Response:
        return await run_in_threadpool(perform, msgspec.json.decode(await request.body(), type=Command))

    def plane(request: Request) -> Response:
        check_range("The axis", axis := number(request, "axis", 0), 0, 2)
        row = row_of(request.path_params["row"])
        content, facts = session.pictures.plane(row, axis, number(request, "position", None))
        session.learning.start()  # Only now, since importing PyTorch would hold up the first image.
        return Response(content, media_type="application/octet-stream", headers={"X-Image": json.dumps(facts)})

    def thumbnail(request: Request) -> Response:
        return Response(session.pictures.thumbnail(row_of(request.path_params["row"])), media_type="image/png")

    def result(request: Request) -> Response:
        name, folder = request.path_params["name"], session.training.folder
        if not folder or name not in session.training.state()["files"]:
            raise EvaeError("No finished run has that file.")
        return FileResponse(folder / name, filename=name if name.endswith(".csv") else None)

    def refused(request: Request, error: Exception) -> Response:
        return _json({"error": str(error)}, 409)

    routes = [
        Route("/state", locked(lambda _: session.state())),
        Route("/review", locked(lambda request: session.review(number(request, "start", 0)))),
        Route("/look-alikes/{row:int}", locked(lambda asked: session.look_alikes(row_of(asked.path_params["row"])))),
        Route("/command", command, methods=["POST"]),
        Route("/plane/{row:int}", plane),
        Route("/thumbnail/{row:int}", thumbnail),
        Route("/run/{name}", result),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True)),
    ]
    handlers: dict[Any, Callable[[Request, Exception], Response | Awaitable[Response]]]
    handlers = dict.fromkeys((EvaeError, msgspec.DecodeError), refused)
    return Guard(Starlette(routes=[Mount(f"/{token}", routes=routes)], exception_handlers=handlers), token)


def serve(session: Session, port: int, browser: bool) -> None:
    """Until Ctrl-C."""
    check_range("port", port, 0, 65535)
    app = application(session, token := secrets.token_urlsafe(24))
    try:
        listener = socket.create_server((_HOSTS[0], port))
    except OSError as error:
        raise EvaeError(f"Cannot listen on port {port}. Choose another with --port, or leave that out.") from error
    with listener:
        address = f"http://{_HOSTS[0]}:{listener.getsockname()[1]}"
        print(f"Label at {address}/{token}/\nEach label is saved to {session.labels.path}. Ctrl-C stops.", flush=True)
        if browser:
            threading.Thread(target=webbrowser.open, args=(f"{address}/{app.entry}",), daemon=True).start()
        options = uvicorn.Config(app, log_level="warning", lifespan="off", ws="none", proxy_headers=False)
        try:
            with suppress(KeyboardInterrupt):
                uvicorn.Server(options).run([listener])
        finally:
            session.training.stop()
            session.learning.stop()


def _json(value: Any, status: int = 200) -> Response:
    return Response(json.dumps(value), status, media_type="application/json")  # Only `json` takes every file name.
