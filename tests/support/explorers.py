import threading
from contextlib import contextmanager

from emkit.explorer.server import server

RULES = {"k": 2, "assignment": "soft", "accelerate": False, "guard": False}
ODD_NAMES = ["<img src=x onerror=alert(1)>", '"it\'s" $a^{$ 대기']


@contextmanager
def serving(sample):
    """Yields the page's address."""
    listening, address = server(sample)
    with listening:
        threading.Thread(target=listening.serve_forever, args=(0.02,), daemon=True).start()
        yield address
        listening.shutdown()
