"""scikit-learn as a command, on lines of a label and then text.

train LINES MODEL hashing | train LINES MODEL tfidf NGRAMS C | score LINES MODEL PREDICTIONS
featurize LINES
"""

import pickle
import sys
from multiprocessing import Pool
from pathlib import Path
from typing import Any

import scipy.sparse
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import SGDClassifier
from sklearn.svm import LinearSVC

_CHUNK = 2000
_WORD = r"\w+"  # the default drops words of one character, which is all of Japanese here


def read(path: str) -> tuple[list[str], list[str]]:
    with open(path, encoding="utf-8", newline="\n") as file:
        rows = [line.split(" ", 1) for line in file]
    return [row[0] for row in rows], [row[1] for row in rows]


def vectorize(vectorizer: Any, texts: list[str]) -> Any:
    if not isinstance(vectorizer, HashingVectorizer):
        return vectorizer.transform(texts)
    chunks = (texts[start : start + _CHUNK] for start in range(0, len(texts), _CHUNK))
    with Pool(2) as pool:
        return scipy.sparse.vstack(list(pool.imap(vectorizer.transform, chunks)), format="csr")


def hashing(ngram_range: tuple[int, int]) -> HashingVectorizer:
    return HashingVectorizer(ngram_range=ngram_range, token_pattern=_WORD, binary=True)


def featurize(lines: str) -> None:
    vectorize(hashing((1, 2)), read(lines)[1])


def train(lines: str, model: str, kind: str, ngrams: str = "2", cost: str = "1") -> None:
    labels, texts = read(lines)
    ngram_range = (1, int(ngrams))
    if kind == "hashing":
        vectorizer = hashing(ngram_range)
        features = vectorize(vectorizer, texts)
        learner = SGDClassifier(alpha=1e-6, max_iter=5, tol=None, n_jobs=2, random_state=0)
    else:
        vectorizer = TfidfVectorizer(
            ngram_range=ngram_range, token_pattern=_WORD, sublinear_tf=True
        )
        features = vectorizer.fit_transform(texts)
        learner = LinearSVC(C=float(cost), random_state=0)
    Path(model).write_bytes(pickle.dumps((vectorizer, learner.fit(features, labels))))


def score(lines: str, model: str, predictions: str) -> None:
    vectorizer, learner = pickle.loads(Path(model).read_bytes())
    predicted = learner.predict(vectorize(vectorizer, read(lines)[1]))
    Path(predictions).write_text("".join(f"{label}\n" for label in predicted))


if __name__ == "__main__":
    verb, *arguments = sys.argv[1:]
    globals()[verb](*arguments)
