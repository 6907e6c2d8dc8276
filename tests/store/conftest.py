import json
import random
import shutil
from collections import Counter

import pyarrow as pa
import pytest

from beam_clf import Model
from beam_clf.cli import run

WORDS = {
    label: [f"{label}{a}{b}" for a in "bcdfg" for b in "aeiou"] for label in ("ham", "spam", "news")
}
FILLER = [f"{a}{b}{c}" for a in "klmnprt" for b in "aeiou" for c in "kmprtvz"]


class Site:
    """An archive of invented mail, a store, and the nightly command between them."""

    def __init__(self, folder, cli):
        self.mail, self.store, self.cli = folder / "mail", folder / "store", cli
        self.mail.mkdir()
        self.random = random.Random(0)

    def message(self, kind, words=20):
        body = self.random.choices(WORDS[kind], k=8) + self.random.choices(FILLER, k=words)
        return f"From: ann@example.org\nSubject: Hello\n\n{' '.join(body)}\n".encode()

    def entry(self, kind, words=20):
        envelope = b"From - Mon Jan  6 10:00:00 2025\nX-Mozilla-Status: 0001\n"
        return envelope + self.message(kind, words) + b"\n"

    def append(self, name, count, kind=None, words=20):
        with (self.mail / f"{name}.mbox").open("ab") as file:
            file.writelines(self.entry(kind or name, words) for _ in range(count))

    def grow(self, count):
        self.append("ham", count)
        self.append("spam", count)

    def swap(self):
        ham, spam = self.mail / "ham.mbox", self.mail / "spam.mbox"
        was_ham = ham.read_bytes()
        ham.write_bytes(spam.read_bytes())
        spam.write_bytes(was_ham)

    def command(self, *flags):
        return ["retrain", str(self.mail), "--store", str(self.store), "--epochs", "1", *flags]

    def night(self, *flags, code=0):
        """Run, and give the record that the run left."""
        self.said = self.cli(*self.command(*flags))
        assert self.said.code == code, self.said.err
        return json.loads((self.store / "last-run.json").read_text())

    def models(self, *flags):
        return self.cli("models", self.store, "--json", *flags).json

    def names(self):
        return [version["name"] for version in self.models()["versions"]]

    def model_bytes(self):
        path = self.mail.parent / "copy.model"
        Model.load(self.store).save(path)
        return path.read_bytes()

    def assert_as_if_trained_afresh(self, *flags):
        path = self.mail.parent / "fresh.model"
        assert self.cli("train", self.mail, "--model", path, "--epochs", 1, *flags).code == 0
        assert self.model_bytes() == path.read_bytes()

    def cached_labels(self):
        """Of all rows of features that any file in the store holds."""
        tables = [pa.ipc.open_file(path).read_all() for path in self.store.rglob("*.arrow")]
        features = [table for table in tables if "features" in table.column_names]
        return Counter(label for table in features for label in table["label"].to_pylist())


@pytest.fixture
def empty_site(tmp_path, cli):
    return Site(tmp_path, cli)


@pytest.fixture(scope="session")
def first_store(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("first"), None)
    site.grow(60)
    assert run(site.command()) == 0
    return site.store


@pytest.fixture
def site(empty_site, first_store):
    """After its first night, with 60 messages of each label."""
    empty_site.grow(60)
    # The same mail in another place is no change, which saves each test a training.
    shutil.copytree(first_store, empty_site.store)
    assert empty_site.night()["outcome"] == "unchanged"
    return empty_site
