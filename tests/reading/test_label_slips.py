def test_a_rule_that_names_no_label_and_labels_that_differ_by_case_are_warned_of(cli, tmp_path):
    lines = b"".join(b"__label__%s text\n" % name for name in b"spam SPAM Drafts Sent ham".split())
    outcome = cli(
        "train", "-", "--model", tmp_path / "m", "--map", "sent,Draft=", "--json", stdin=lines
    )
    idle, twins = outcome.json["warnings"]
    assert idle.endswith("no document has: Draft") and "--map SPAM=spam" in twins
