"""The programs that users copy, against the command line and the in-process model."""

import json
import runpy
from pathlib import Path

from beam_clf import Model

PIPELINES = Path(__file__).parent.parent / "pipelines"


def main_of(name):
    return runpy.run_path(str(PIPELINES / name))["main"]


def test_train_and_evaluate_agrees_with_the_verbs(cli, capfd, sample, sample_model, tmp_path):
    expected = cli("evaluate", sample, "--folds", 5).out
    main_of("train_and_evaluate.py")(str(sample), str(tmp_path / "m"), "--direct_num_workers=2")
    assert capfd.readouterr().out == expected
    assert (tmp_path / "m").read_bytes() == sample_model.read_bytes()


def test_score_rows_keeps_each_row_and_adds_its_verdict(sample_model, tmp_path):
    texts = ["cheap pills, click here to win money", "notes from the meeting on Tuesday", ""]
    rows = [{"ticket": n, "text": text, "tags": ["a"]} for n, text in enumerate(texts)]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    main_of("score_rows.py")(str(tmp_path / "in.jsonl"), str(sample_model), str(tmp_path / "out"))
    lines = [line for part in tmp_path.glob("out-*") for line in part.read_text().splitlines()]
    scored = sorted(map(json.loads, lines), key=lambda row: row["ticket"])
    assert [{name: row[name] for name in rows[0]} for row in scored] == rows
    expected = Model.load(sample_model).predict(texts)
    assert [row["score"] for row in scored] == [one.score for one in expected]
