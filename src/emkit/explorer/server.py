"""The explorer's server. It listens on loopback alone, and serves its own files and two questions.

Every user of a machine can reach its loopback, so each path begins with a secret. A cookie would not do: browsers send
it to the host's other ports too.
"""

import gc
import json
import logging
import secrets
import socket
from collections.abc import Callable
from dataclasses import asdict
from importlib.resources import files
from typing import Any

import numpy as np
from flask import Flask, Response, abort, request
from werkzeug.serving import BaseWSGIServer, make_server

from emkit.arrays import Params
from emkit.errors import InputError
from emkit.explorer import starts, steps, view
from emkit.explorer.run import Position, Rules, Setting
from emkit.explorer.sample import Sample
from emkit.persistence import plain

LARGEST_REQUEST = 32_768
_FILES = {
    "/": ("index.html", "text/html"),
    "/style.css": ("style.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/axes.js": ("axes.js", "text/javascript"),
    "/charts.js": ("charts.js", "text/javascript"),
    "/handles.js": ("handles.js", "text/javascript"),
    "/words.js": ("words.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_STARTS: dict[str, Callable[[Setting], Params]]
_STARTS = {"first": starts.first, "bad": starts.bad, "collapsing": starts.collapsing}
_STEPS = {"e": steps.e_step, "m": steps.m_step}


def answer(sample: Sample, asked: Any) -> dict[str, Any]:
    """The position after an action, what to draw of it, and the objective after each iteration on the way.

    A start, whether named or placed by the user, also comes back as it was before it was suited to the rules.
    """
    setting = Setting(sample, Rules.read(asked["rules"]))
    action = asked["action"]
    found: dict[str, Any] = {"rules": asdict(setting.rules), "trace": []}
    if action == "end":
        position, found["trace"] = steps.to_the_end(setting, Position.read(asked["position"], setting))
    elif action in _STEPS:
        position = _STEPS[action](setting, Position.read(asked["position"], setting))
    else:
        found["start"] = asked["start"] if action == "place" else _STARTS[action](setting)
        position = Position(setting.suited(found["start"]))
    shown = view.described(setting, position)
    if action not in ("e", "end"):
        found["trace"] = [shown["objective"]]
    return found | {"position": asdict(position), "view": shown}


def _as_json(value: Any, status: int = 200) -> Response:
    return Response(json.dumps(plain(value), separators=(",", ":")), status, mimetype="application/json")


def application(sample: Sample, secret: str) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = LARGEST_REQUEST

    @app.before_request
    def refuse_strangers() -> None:
        """Another site can reach loopback through the user's browser, but cannot hide its name."""
        host = request.headers.get("Host")
        origin = request.headers.get("Origin")
        own = {f"{name}:{request.environ['SERVER_PORT']}" for name in ("127.0.0.1", "localhost")}
        if host not in own or origin not in (None, f"http://{host}"):
            abort(403)
        if not secrets.compare_digest(request.path.split("/")[1].encode(), secret.encode()):
            abort(403, "Open the whole address that emkit explore printed.")

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    def own_file() -> Response:
        name, kind = _FILES[request.path.removeprefix(f"/{secret}")]
        return Response(files("emkit.explorer").joinpath("static", name).read_bytes(), mimetype=kind)

    for path in _FILES:
        app.add_url_rule(f"/{secret}{path}", view_func=own_file)

    @app.get(f"/{secret}/data")
    def data() -> Response:
        return _as_json(sample.described())

    @app.post(f"/{secret}/act")
    def act() -> Response:
        try:
            asked = request.get_json()
            with np.errstate(all="ignore"):
                return _as_json(answer(sample, asked))
        except InputError as refusal:  # The page's own buttons can lead here, so the browser is not told of an error.
            return _as_json({"refusal": str(refusal)})
        except LookupError, TypeError, ValueError, ArithmeticError, RecursionError:
            return _as_json({"refusal": "The request is not one that the page makes."}, 400)

    return app


def server(sample: Sample, port: int = 0) -> tuple[BaseWSGIServer, str]:
    """A server that is bound but not yet serving, and the page's address. Port 0 is any free one."""
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    # So that the first click does not wait for a kernel.
    start = answer(sample, {"rules": asdict(Rules()), "action": "first"})["position"]
    answer(sample, {"rules": asdict(Rules()), "action": "e", "position": plain(start)})
    gc.freeze()  # A full collection would walk through all the libraries, and hold up a click.
    try:
        bound = socket.create_server(("127.0.0.1", port))
    except OSError as problem:
        raise InputError(f"Cannot listen on port {port}: {problem.strerror}. Choose another --port.") from None
    secret = secrets.token_hex(16)
    with bound:
        port = bound.getsockname()[1]
        listening = make_server("127.0.0.1", port, application(sample, secret), threaded=True, fd=bound.fileno())
    return listening, f"http://127.0.0.1:{port}/{secret}/"
