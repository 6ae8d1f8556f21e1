"""Drives Firefox by its own remote protocol: Playwright works only with a build of Firefox that it has patched."""

import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager
from itertools import count

# Any free port, and no names are looked up, so that Firefox calls nobody.
PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "network.proxy.type": 0}


def _port(profile, process):
    written = profile / "MarionetteActivePort"
    for _ in range(1200):
        if written.exists() and (text := written.read_text()):
            return int(text)
        assert process.poll() is None, "Firefox has ended."
        time.sleep(0.1)
    raise TimeoutError("Firefox does not listen.")


def _received(stream):
    """A message is its length, a colon and JSON."""
    digits = b""
    while (digit := stream.read(1)).isdigit():
        digits += digit
    return json.loads(stream.read(int(digits)))


@contextmanager
def firefox(program, profile):
    """Yields a function that sends a WebDriver command, and returns its value."""
    (profile / "user.js").write_text("".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in PREFERENCES.items()))
    arguments = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    ids = count()

    def send(command, **parameters):
        message = json.dumps([0, next(ids), command, parameters])
        connection.sendall(f"{len(message)}:{message}".encode())
        *_, error, result = _received(stream)
        assert error is None, error["message"]
        return (result or {}).get("value")

    at_home = os.environ | {"HOME": str(profile)}  # It writes there too.
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=at_home) as process:
        try:
            with (
                socket.create_connection(("127.0.0.1", _port(profile, process)), 120) as connection,
                connection.makefile("rb") as stream,
            ):
                _received(stream)  # Its greeting.
                send("WebDriver:NewSession", timeouts={"implicit": 60_000})
                yield lambda command, **parameters: send(f"WebDriver:{command}", **parameters)
        finally:
            process.kill()
