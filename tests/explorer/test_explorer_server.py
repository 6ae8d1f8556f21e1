import http.client
import json
import subprocess
import sys

import numpy as np
import pytest
from explorers import RULES, serving
from scipy.stats import norm

from emkit.data.containers import as_table
from emkit.errors import InputError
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
def port():
    with serving(SAMPLE) as own:
        yield own


def ask(port, path, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json", **headers})
    with connection.getresponse() as response:
        found = response.status, response.read()
    connection.close()
    return found


def test_a_step_is_the_textbook_s():
    x, start = SAMPLE.rows.values, run("first")["position"]["params"]
    joint = start["weights"] * norm.pdf(x, np.ravel(start["means"]), np.sqrt(np.ravel(start["covariances"])))
    shares, after_e, after_m = joint / joint.sum(axis=1, keepdims=True), run("first", "e"), run("first", "e", "m")
    assert after_e["view"]["log_likelihood"] == pytest.approx(np.log(joint.sum(axis=1)).sum())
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
    assert run("first", *"em" * 6, accelerate=True)["view"]["log_likelihood"] == pytest.approx(whole[5], abs=1e-9)
    assert len(whole) < len(run("first", "end")["trace"]) / 2


def test_the_guard_stops_the_collapse():
    assert run("collapsing", "end")["view"]["ending"]["verdict"] == "degenerate"
    assert run("collapsing", "end", guard=True)["view"]["ending"]["verdict"] == "maximum"


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("assignment", ["soft", "hard", "kmeans"])
@pytest.mark.parametrize("columns", [["waiting"], ["eruptions", "waiting"]])
def test_the_bad_start_ends_under_the_best_for_other_data(faithful, columns, assignment, k):
    import emkit as em

    rules = {"sample": Sample.of(as_table(faithful[columns]), ""), "assignment": assignment, "k": k}
    best = em.GaussianMixture(k, random_state=0).fit(faithful[columns]).log_likelihood_
    assert run("bad", "end", **rules)["view"]["log_likelihood"] < best - 0.5
    assert np.isfinite(run("first", "e", "m", "end", **rules)["view"]["log_likelihood"])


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
def test_a_foreign_host_or_origin_is_refused(port, headers):
    assert ask(port, "/data")[0] == ask(port, "/data", Origin=f"http://127.0.0.1:{port}")[0] == 200
    assert ask(port, "/data", **headers)[0] == ask(port, "/act", "{}", **headers)[0] == 403


def test_an_oversized_request_is_refused(port):
    assert ask(port, "/act", json.dumps({"action": "first", "rules": RULES, "more": "x" * LARGEST_REQUEST}))[0] == 413


@pytest.mark.parametrize("path", ["/server.py", "/../server.py", "/static/index.html", "/%2e%2e/server.py"])
def test_no_other_file_is_served(port, path):
    assert ask(port, path)[0] == 404


@pytest.mark.parametrize(
    "body", ["[", "[]", '{"action": "m"}', json.dumps({"action": "e", "rules": RULES, "position": 1})]
)
def test_a_malformed_request_is_no_server_error(port, body):
    assert ask(port, "/act", body)[0] == 400


def test_the_command_serves_a_file_s_columns(tmp_path, faithful):
    faithful.to_csv(path := tmp_path / "geyser.csv", index=False)
    command = [sys.executable, "-m", "emkit", "explore", str(path), "--columns", "WAITING", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            host, own = process.stdout.readline().strip().removeprefix("http://").rstrip("/").split(":")
            assert (host, json.loads(ask(int(own), "/data")[1])["columns"]) == ("127.0.0.1", ["waiting"])
        finally:
            process.kill()


def test_a_port_that_is_taken():
    with server(SAMPLE) as first, pytest.raises(InputError, match="Choose another --port"):
        server(SAMPLE, first.port)
