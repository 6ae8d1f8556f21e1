"""Text through `emkit fit` and `emkit predict`."""

import gzip
import io
import json
from pathlib import Path

import pandas as pd
import pytest
from commands import run
from numpy.testing import assert_allclose

TEXTS = [
    "the flour butter flour oven",
    "goal team goal pitch team",
    "",
    "butter oven the flour salt",
    "pitch goal team up too",
]
FIT = "--model topics -k 2 --json"


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def predicted(line):
    return pd.read_csv(io.StringIO(run(f"predict m.json {line}").stdout))


@pytest.mark.parametrize(("name", "method"), [("a.txt", "lda"), ("a.txt.gz", "plsa"), ("a.csv.txt", "plsa")])
def test_a_document_on_each_line(name, method):
    content = ("\ufeff" + "\r\n".join(TEXTS) + "\r\n").encode()
    Path(name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    result = json.loads(run(f"fit {name} {FIT} --method {method} --save m.json --labels labels.csv").stdout)
    assert result["columns"] == ["butter", "flour", "goal", "oven", "pitch", "salt", "team"]
    assert (result["log_likelihood"] is None) == ("lower_bound" in result) == (method == "lda")
    pd.testing.assert_frame_equal(labels := predicted(name), pd.read_csv("labels.csv"))
    assert labels["text"].fillna("").tolist() == TEXTS
    assert labels["topic"][0] == labels["topic"][3] != labels["topic"][1] == labels["topic"][4]
    assert_allclose(labels["share_0"][2], 0.5)


def test_predict_reads_the_column_of_the_fit():
    pd.DataFrame({"title": TEXTS, "body": [f"{t} {t}" for t in TEXTS[::-1]]}).to_csv("a.csv", index=False)
    run(f"fit a.csv {FIT} --columns title --save m.json --labels labels.csv")
    pd.testing.assert_frame_equal(predicted("a.csv"), pd.read_csv("labels.csv"))
    assert "body" in run("predict m.json a.csv --columns body").stderr
    assert "--group" in run("predict m.json a.csv --group body", 2).stderr


@pytest.mark.parametrize("texts", [TEXTS, ["flour butter oven", "goal team pitch"] * 3], ids=["ragged", "even"])
def test_a_table_of_one_column_is_not_split_at_spaces(texts):
    pd.DataFrame({"text": texts}).to_csv("a.csv", index=False)
    assert f"{len(texts)} rows of: text" in run(f"fit a.csv {FIT}").stderr


def test_stop_words():
    Path("a.txt").write_text("\n".join(TEXTS))
    for option, kept in [("English", {"salt"}), ("none", {"the", "salt"}), ("Salt,oven", {"the"})]:
        assert {"the", "salt"} & set(
            json.loads(run(f"fit a.txt {FIT} --stop-words {option}").stdout)["columns"]
        ) == kept


@pytest.mark.parametrize(("content", "message"), [("", "empty"), ("\nthe\n", "no words to count")])
def test_nothing_to_count(content, message):
    Path("a.txt").write_text(content)
    assert message in run(f"fit a.txt {FIT}", 2).stderr


def test_text_without_spaces_stops_until_it_has_them(tmp_path):
    themes = [["今天", "天气", "下雨", "温度"], ["股票", "市场", "银行", "利率"]]
    for space, status in [("", 2), (" ", 0)]:
        lines = [space.join(themes[i % 2][i % 3 :] + themes[i % 2][:2]) + "。" for i in range(40)]
        (tmp_path / "zh.txt").write_text("\n".join(lines), encoding="utf-8")
        result = run(f"fit {tmp_path}/zh.txt --model topics -k 2", status)
        assert "Put spaces between" in result.stderr if status else "天气" in result.stdout
