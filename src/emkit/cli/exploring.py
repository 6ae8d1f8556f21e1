"""The work of `emkit explore`."""

import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Any

from emkit.cli.reading import named
from emkit.cli.terminal import Terminal
from emkit.data.cells.suspects import refuse_undeclared_codes
from emkit.data.disk.scratch import ScratchFolder
from emkit.data.files import read_table
from emkit.errors import InputError
from emkit.explorer.sample import Sample
from emkit.explorer.server import server


def run(
    file: Path | None, layout: dict[str, Any], columns: str | None, port: int, browse: bool, terminal: Terminal
) -> None:
    if file is None and columns is not None:
        raise InputError("--columns needs a FILE.")
    listening, address = server(Sample.built_in() if file is None else _read(file, layout, columns, terminal), port)
    with listening:
        terminal.result(address)
        terminal.say("The explorer is at that address. Stop it with Ctrl-C.")
        if browse:
            # Other users can read the browser's command line, so it gets a private file that leads to the address.
            folder = ScratchFolder()
            page = folder.path / "explorer.html"
            page.write_text(f'<meta http-equiv="refresh" content="0; url={address}">', encoding="utf-8")
            webbrowser.open(page.as_uri())
        with suppress(KeyboardInterrupt):
            listening.serve_forever()


def _read(file: Path, layout: dict[str, Any], columns: str | None, terminal: Terminal) -> Sample:
    source = read_table(file, **layout)
    names = named(source, columns) if columns else source.measurements()[0][:2]
    if not 1 <= len(names) <= 2:
        raise InputError(
            "The explorer takes one or two columns of numbers. Name them with --columns, from: "
            f"{', '.join(source.names)}."
        )
    terminal.say(f"Using: {', '.join(names)}")
    refuse_undeclared_codes(table := source.missing.applied(source.table(names)), source.missing)
    return Sample.of(table, source.path.name)
