import pytest

from beam_clf import UsageError
from beam_clf.features.rules import read_rules


def sent_by(sender):
    return {"headers": [("to", "ann@example.org"), ("from", sender)]}


def relayed(hop):
    return {"headers": [("received", "by mx.example.org"), ("received", hop)]}


CASES = {
    "phrase my photo attached": (
        ["See MY\n photo  attached.", {"subject": "my ｐｈｏｔｏ attached"}],
        ["my photos attached", "army photo attached", {"subject": "my", "text": "photo attached"}],
    ),
    "phrase $$$": (["earn $$$"], ["$$ and $"]),
    "phrase 無料": (["今なら無料です"], ["無理な料金"]),
    "link www.example.org": (["see www.example.org."], ["ann@www.example.org"]),
    "link shop.example.org": (
        ["HTTP://Shop.Example.org:80/a", "https://ann:x@a.shop.example.org./"],
        [
            "http://myshop.example.org",
            "http://shop.example.org.test/",
            "http://shop.example.org@example.org/",
            "http://example.org/shop.example.org",
        ],
    ),
    "sender ann@example.org": (
        [*map(sent_by, ["Lee, Ann <ANN@example.org>", "ann at example.org (Ann)"])],
        [
            sent_by('"ann@example.org" <bob@example.org>'),
            sent_by("bob@example.org (ann@example.org)"),
            sent_by("joann@example.org"),
        ],
    ),
    "sender @example.org": (
        [sent_by("bob@example.org"), sent_by("<bob@mail.example.org>")],
        [sent_by("bob@example.org.test"), sent_by(""), "bob@example.org"],
    ),
    "ip 192.0.2.0/25": (
        [*map(relayed, ["from a (b [192.0.2.127]) by c", "from a (HELO b) (::ffff:192.0.2.1)"])],
        [
            *map(
                relayed, ["from a ([192.0.2.128])", "from a by b (192.0.2.1)", "from ([1.2.3.999])"]
            )
        ],
    ),
    "ip 2001:db8::/48": (
        [relayed("from a ([IPv6:2001:DB8::25])\tby c")],
        [relayed("from a ([IPv6:2001:db8:1::25]) by c"), relayed("from a ([192.0.2.1])")],
    ),
}


@pytest.mark.parametrize("rule", CASES)
def test_a_rule_is_a_feature_of_the_documents_that_match_it(read, rule):
    hits, misses = CASES[rule]
    rows = read.table([*misses, *hits], rules=[rule], ngrams=0, headers=[])
    assert rows["features"].value_lengths().to_pylist() == [0] * len(misses) + [1] * len(hits)


def test_a_phrase_does_not_run_into_the_next_document(read):
    rows = read.table(["buy", "", "now", "buy"], rules=["phrase buy now"], ngrams=0)
    assert rows["features"].to_pylist() == [[]] * 4


def test_rules_join_the_other_features_under_their_own_names(read):
    rules = ["phrase buy now", "phrase now!", "phrase now !", "link example.org", "phrase sell"]
    names = read.names("Buy now! http://example.org", rules=rules)
    assert [name[6:] for name in names if name.startswith("rule: ")] == sorted(rules[:-1])
    assert "buy now" in names


def test_a_rules_file(tmp_path):
    path = tmp_path / "rules.txt"
    path.write_text("\ufeff# mine\r\n\nPhrase  #1 Offer\n-2 sender @example.org\nip 192.0.2.7\n")
    assert read_rules(path) == {
        "phrase #1 offer": 1,
        "sender example.org": -2,
        "ip 192.0.2.7/32": 1,
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"phrase a\nword b", "line 2: .* phrase.link.sender.ip PATTERN"),
        (b"phrase", "line 1: .* PATTERN"),
        (b"0.5 phrase a", "WHOLE-NUMBER"),
        (b"link http://example.org/", "is not a host"),
        (b"sender *@example.org", "neither an address nor a domain"),
        (b"ip 192.0.2.1/24", "has host bits set"),
        (b"phrase a\n3 phrase A", "line 2: .* twice"),
        (b"# nothing", "lists nothing"),
        (b"phrase caf\xe9", "not UTF-8"),
    ],
)
def test_a_bad_rules_file_is_refused_by_line(tmp_path, content, message):
    (tmp_path / "rules.txt").write_bytes(content)
    with pytest.raises(UsageError, match=rf"rules\.txt.*{message}"):
        read_rules(tmp_path / "rules.txt")
