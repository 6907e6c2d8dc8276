import json
import sys
from collections import Counter

import numpy as np
import pytest

from benchmarks import derive
from benchmarks.accuracy import calibration_error
from benchmarks.corpus import shuffled_examples
from benchmarks.processes import MB, ROOT, measure
from benchmarks.results import Result


def test_calibration_error_weights_each_bin_by_its_size():
    probabilities = np.array([1.0, 1.0, 1.0, 0.6])
    correct = np.array([True, True, False, True])
    assert calibration_error(probabilities, correct) == pytest.approx(3 / 4 * 1 / 3 + 1 / 4 * 0.4)


def test_memory_includes_child_processes():
    child = "import time; held = b'x' * 100_000_000; time.sleep(1)"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    assert measure([sys.executable, "-c", parent]).peak_bytes > 100 * MB


def test_a_failed_command_is_not_a_result():
    with pytest.raises(SystemExit, match="broken"):
        measure([sys.executable, "-c", "raise SystemExit('broken')"])


def test_peers_get_every_message_shuffled(tmp_path):
    labels = [label for label, _ in shuffled_examples(ROOT / "sample_data" / "mail", tmp_path)]
    assert sorted(labels) == ["ham"] * 66 + ["spam"] * 54 != labels


def derived_texts(size):
    texts = [(label, b"", b" ".join([label.encode()] * 200)) for label in ("ham", "spam")]
    return list(derive.up_to(size, derive.recombined(texts)))


def test_derived_documents_are_distinct_repeatable_and_of_one_label():
    documents = derived_texts(100_000)
    assert documents == derived_texts(100_000)
    assert len(set(documents)) == len(documents)
    assert sum(len(body) for _, _, body in documents) >= 100_000
    for label, _, body in documents:
        assert {b"ham", b"spam"} & set(body.split()) == {label.encode()}


@pytest.mark.parametrize(
    "suffix", ["txt", "txt.gz", "jsonl", "csv", "parquet", "mboxes", "zip", "files"]
)
def test_every_derived_document_is_read(cli, tmp_path, suffix):
    documents = derived_texts(10_000)
    if suffix in ("mboxes", "zip"):
        mail = derive.single_part(derive.read_mail(ROOT / "sample_data" / "mail"), html=False)
        documents = list(derive.up_to(50_000, derive.with_attachments(derive.recombined(mail))))
    path = derive.written(tmp_path / f"input.{suffix}", documents)
    assert cli("extract", path, "--output", tmp_path / "rows.jsonl").code == 0
    rows = map(json.loads, (tmp_path / "rows.jsonl").read_text().splitlines())
    assert Counter(row["label"] for row in rows) == Counter(label for label, _, _ in documents)


def test_only_a_finished_input_is_reused(tmp_path):
    path = tmp_path / "input.txt"
    path.write_text("interrupted")
    derive.written(path, [("ham", b"", b"first")])
    derive.written(path, [("ham", b"", b"second")])
    assert path.read_text() == "__label__ham first\n"


def test_a_target_is_met_by_its_ratio_and_no_fault():
    result = Result("train", "a peer", ours=2, theirs=8, target=4)
    assert result.is_met
    assert not result._replace(ours=2.1).is_met
    assert not result._replace(fault="less accurate").is_met
