import pytest

from beam_clf import BeamClfError, KFold, Logistic, TestAfter, transforms


def assert_refused(run, code, words):
    assert (run.code, run.out) == (code, "")
    assert words in run.err
    assert "Traceback" not in run.err


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ("--folds 9", 1, "too few documents for this split: 8 cannot fill 9"),
        ("--test-after 2030-01-01", 1, "no document is dated at or after 2030-01-01"),
        ("--test-after 2000-01-01", 1, "no document is dated before 2000-01-01"),
        ("--folds 2 --max-false-positive-rate 0.001", 1, "too few documents to promise"),
        ("--folds 2 --group-by sender", 1, "no document has the thread, sender or column"),
        ("--test-after soon", 2, "soon is not a date"),
        ("--folds 0", 2, "folds must be from 2"),
        ("--holdout 0", 2, "between 0 and 1"),
        ("--holdout nan", 2, "between 0 and 1"),
        ("", 2, "exactly one of"),
        ("--folds 2 --holdout 0.5", 2, "exactly one of"),
        ("--model m", 2, "--epochs does not go with --model"),
        ("--test-after 2024-01-01 --group-by sender", 2, "does not go with --test-after"),
        ("--folds 2 --learner perceptron --unsure-below 0.9", 2, "needs probabilities"),
        ("--folds 2 --report -", 2, "--report takes the name of a file"),
    ],
)
def test_evaluate_refuses(cli, invent, jsonl, flags, code, words):
    assert_refused(
        cli("evaluate", jsonl(invent(8, date="2024-01-01")), *flags.split(), "--epochs", 2),
        code,
        words,
    )


def test_a_time_split_needs_dates(cli, invent, jsonl):
    run = cli("evaluate", jsonl(invent(8)), "--test-after", "2024-01-01")
    assert_refused(run, 1, "no labelled document has a date")


@pytest.mark.parametrize(
    ("split", "words"), [(KFold(9), "cannot fill 9"), (TestAfter("2024-01-01"), "has a date")]
)
def test_the_transform_refuses_too(invent, jsonl, through, split, words):
    with pytest.raises(BeamClfError, match=words):
        through(jsonl(invent(8)), transforms.CrossValidate(Logistic(epochs=1), split))


@pytest.mark.parametrize("tried", ["l2", "colour=red", "l2=much", "l2=-1"])
def test_tune_refuses_a_bad_grid(cli, sample, tmp_path, tried):
    assert_refused(cli("tune", sample, "--model", tmp_path / "m", "--try", tried), 2, "l2")
    assert not (tmp_path / "m").exists()


def test_labels_that_the_model_never_saw_count_as_mistakes(cli, sample, sample_model):
    inputs = f"ham={sample}/ham.mbox", f"junk={sample}/spam.mbox"
    figures = cli("evaluate", *inputs, "--model", sample_model, "--json").json
    assert (figures["documents"], figures["unseen_labels"]) == (120, {"junk": 54})
    assert figures["accuracy"] <= 66 / 120
    assert figures["labels"] == ["ham", "spam", "junk"]
    assert any("never learned the label of 54 test documents" in n for n in figures["notes"])


def test_testing_on_the_training_mail_is_pointed_out(cli, sample, sample_model):
    assert "the very documents" in cli("evaluate", sample, "--model", sample_model).out


def test_explain_names_an_id_that_it_cannot_find(cli, invent, jsonl, sample_model):
    run = cli("explain", jsonl(invent(3)), "--model", sample_model, "--id", "0-1", "--id", "gone")
    assert_refused(run, 1, "no document has the id, source or Message-ID gone")
