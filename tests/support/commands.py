"""Running the command line in a test."""

from typer.testing import CliRunner

from emkit.cli.app import app


def run(line, status=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result
