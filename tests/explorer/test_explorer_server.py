import http.client
import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import commands
import numpy as np
import pytest
from explorers import RULES, serving
from scipy.stats import norm

from emkit.data.containers import as_table
from emkit.errors import InputError
from emkit.explorer.run import ASSIGNMENTS
from emkit.explorer.sample import Sample
from emkit.explorer.server import LARGEST_REQUEST, answer, server
from emkit.persistence import plain

SAMPLE = Sample.built_in()


def run(*actions, sample=SAMPLE, **rules):
    found = {"position": None}
    for action in actions:
        found = plain(answer(sample, {"action": action, "position": found["position"], "rules": RULES | rules}))
    return found


@pytest.fixture(scope="module")
def address():
    with serving(SAMPLE) as own:
        yield own


def ask(address, path, body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(address).netloc, timeout=30)
    path = urlsplit(address).path.rstrip("/") + path
    connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json", **headers})
    with connection.getresponse() as response:
        found = response.status, response.read()
    connection.close()
    return found


def test_a_step_is_the_textbook_s():
    x, start = SAMPLE.rows.values, run("first")["position"]["params"]
    joint = start["weights"] * norm.pdf(x, np.ravel(start["means"]), np.sqrt(np.ravel(start["covariances"])))
    shares, after_e, after_m = joint / joint.sum(axis=1, keepdims=True), run("first", "e"), run("first", "e", "m")
    assert after_e["view"]["objective"] == pytest.approx(np.log(joint.sum(axis=1)).sum())
    assert after_e["view"]["shares"] == pytest.approx(shares, abs=1e-3)
    assert np.ravel(after_m["position"]["params"]["means"]) == pytest.approx((shares * x).sum(0) / shares.sum(0))
    assert after_e["view"]["gap"] < 1e-9 < after_m["view"]["gap"]


def test_the_bound_touches_from_below_and_peaks_at_the_step():
    along, likelihood, bound = map(np.array, run("first", "e", "m", "e")["view"]["slice"].values())
    assert (bound <= likelihood + 1e-9).all()
    assert bound[along == 0] == pytest.approx(likelihood[along == 0])
    assert along[bound.argmax()] == 1


def test_the_observed_rate_is_the_fraction_of_missing_information():
    ending = run("first", "end")["view"]["ending"]
    assert ending["verdict"] == "maximum"
    assert ending["rate"] == pytest.approx(ending["missing"], abs=2e-3)


def test_accelerated_steps_are_those_of_a_whole_run_and_fewer():
    whole = run("first", "end", accelerate=True)["trace"]
    assert run("first", *"em" * 6, accelerate=True)["view"]["objective"] == pytest.approx(whole[5], abs=1e-9)
    assert len(whole) < len(run("first", "end")["trace"]) / 2


def test_the_guard_stops_the_collapse():
    assert run("collapsing", "end")["view"]["ending"]["verdict"] == "degenerate"
    assert run("collapsing", "end", guard=True)["view"]["ending"]["verdict"] == "maximum"


@pytest.mark.parametrize("assignment", ["soft", "hard", "kmeans"])
def test_the_bad_start_ends_under_the_first_and_the_best_for_two_columns(faithful, assignment):
    rules = {"sample": Sample.of(as_table(faithful), ""), "assignment": assignment, "k": 3}
    bad, first = (run(start, "end", **rules)["view"] for start in ("bad", "first"))
    assert bad["objective"] < min(first["objective"], first["best"]) - 0.5


@pytest.mark.parametrize("seed", range(12))
def test_under_any_rules_the_objective_climbs_and_the_bound_stays_under_it(seed):
    rng = np.random.default_rng(seed)
    values = (rng.normal(size=(60, 1 + seed % 2)) + 3 * rng.integers(2, size=(60, 1))) * 10 ** rng.uniform(-0.7, 2)
    sample = Sample.of(as_table(values.round()), "")
    rules = {"k": 2 + seed % 4, "assignment": ASSIGNMENTS[seed % 3], "accelerate": seed > 2, "guard": seed > 5}
    found, trace = {"position": None}, []
    for action in ("first", *"em" * 3, "end"):
        found = plain(answer(sample, {"action": action, "position": found["position"], "rules": rules}))
        trace += found["trace"]
        assert found["view"].get("bound", -np.inf) <= found["view"]["objective"] + 1e-8
        assert action != "e" or found["view"]["gap"] < 1e-8
    assert np.diff(trace).min() > -1e-8
    assert trace[-1] == pytest.approx(found["view"]["objective"])


def test_a_component_that_has_lost_its_rows_is_told_from_a_collapse():
    assert run("bad", "end", assignment="kmeans")["view"]["ending"]["emptied"]
    assert not run("collapsing", "end")["view"]["ending"]["emptied"]


def test_k_means_ends_at_the_means_of_the_nearest_rows():
    x, means = SAMPLE.rows.values, np.ravel(run("first", "end", assignment="kmeans")["position"]["params"]["means"])
    nearest = np.abs(x - means).argmin(axis=1)
    assert means == pytest.approx([x[nearest == c].mean() for c in (0, 1)])


@pytest.mark.parametrize(("values", "message"), [([[1.0]] * 20, "constant"), ([[1.0], [np.nan]] * 5, "10 complete")])
def test_data_with_nothing_to_show_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        Sample.of(as_table(values), "")


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.com"},
        {"Host": "localhost.example.com:80"},
        {"Origin": "http://example.com"},
        {"Origin": "null"},
    ],
)
def test_a_foreign_host_or_origin_is_refused(address, headers):
    assert ask(address, "/data")[0] == ask(address, "/data", Origin=f"http://{urlsplit(address).netloc}")[0] == 200
    assert ask(address, "/data", **headers)[0] == ask(address, "/act", "{}", **headers)[0] == 403


@pytest.mark.parametrize("prefix", ["", "/" + "0" * 32, "/%C5%81", "//"])
def test_nothing_is_served_without_the_secret(address, prefix):
    stranger = f"http://{urlsplit(address).netloc}{prefix}"
    for path, body in [("/", None), ("/data", None), ("/act", json.dumps({"action": "first", "rules": RULES}))]:
        assert ask(address, path, body)[0] == 200
        status, answer = ask(stranger, path, body)
        assert status == 403
        assert urlsplit(address).path.strip("/").encode() not in answer


def test_each_server_has_a_secret_of_its_own(address):
    with serving(SAMPLE) as other:
        assert ask(f"http://{urlsplit(other).netloc}{urlsplit(address).path}", "/data")[0] == 403


def test_the_secret_is_not_on_the_browser_s_command_line(monkeypatch):
    opened = []

    def browser(given):
        page = Path(url2pathname(urlsplit(given).path))
        opened.append((given, page.read_text(encoding="utf-8"), page.parent.stat().st_mode & 0o077))

    monkeypatch.setattr("webbrowser.open", browser)
    monkeypatch.setattr("werkzeug.serving.BaseWSGIServer.serve_forever", lambda self: None)
    address = commands.run("explore").stdout.strip()
    ((given, page, others_rights),) = opened
    assert urlsplit(address).path.strip("/") not in given
    assert f"url={address}" in page
    assert others_rights == 0 or os.name == "nt"


def test_an_oversized_request_is_refused(address):
    assert (
        ask(address, "/act", json.dumps({"action": "first", "rules": RULES, "more": "x" * LARGEST_REQUEST}))[0] == 413
    )


@pytest.mark.parametrize("path", ["/server.py", "/../server.py", "/static/index.html", "/%2e%2e/server.py"])
def test_no_other_file_is_served(address, path):
    assert ask(address, path)[0] == 404


@pytest.mark.parametrize(
    "body", ["[", "[]", '{"action": "m"}', json.dumps({"action": "e", "rules": RULES, "position": 1})]
)
def test_a_malformed_request_is_no_server_error(address, body):
    assert ask(address, "/act", body)[0] == 400


def test_the_command_serves_a_file_s_columns(tmp_path, faithful):
    faithful.to_csv(path := tmp_path / "geyser.csv", index=False)
    command = [sys.executable, "-m", "emkit", "explore", str(path), "--columns", "WAITING", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            assert urlsplit(address).hostname == "127.0.0.1"
            assert json.loads(ask(address, "/data")[1])["columns"] == ["waiting"]
        finally:
            process.kill()


def test_a_port_that_is_taken():
    with server(SAMPLE)[0] as first, pytest.raises(InputError, match="Choose another --port"):
        server(SAMPLE, first.port)
