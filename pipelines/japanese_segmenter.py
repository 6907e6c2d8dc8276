"""Plug a Japanese segmenter into a recipe, and compare it with the built-in character n-grams.

pip install fugashi unidic-lite
python pipelines/japanese_segmenter.py INPUT [Beam's flags]
"""

import functools
import sys
from collections.abc import Iterator
from typing import Any

import fugashi

import beam_clf
from beam_clf import transforms as clf


@functools.cache
def tagger() -> Any:
    """Opened on first use, because an open dictionary cannot be sent to a worker."""
    return fugashi.Tagger()


@beam_clf.plugin("unidic-words")
def words(text: str) -> list[str]:
    return [word.surface for word in tagger()(text)]


@beam_clf.plugin("unidic-tags")
def tagged_words(document: dict[str, Any]) -> Iterator[str]:
    for word in tagger()(document["text"]):
        yield f"{word.surface}/{word.feature_raw.partition(',')[0]}"


RECIPES = {
    "characters": beam_clf.Recipe(),
    "words": beam_clf.Recipe(tokenizer="unidic-words"),
    "words and tags": beam_clf.Recipe(tokenizer="unidic-words", extra_features=["unidic-tags"]),
}


def main(source: str, *flags: str) -> None:
    for name, recipe in RECIPES.items():
        with beam_clf.Pipeline(flags) as pipeline:
            features = pipeline | clf.ReadDocuments(source) | clf.Featurize(recipe)
            (evaluation,) = pipeline.collect(features | clf.CrossValidate(split=beam_clf.Holdout()))
        print(f"{name:16}{evaluation.accuracy:8.2%}")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
