"""What every learner promises."""

import dataclasses

import numpy as np
import pytest

from beam_clf import SVM, Logistic, Model, NaiveBayes, Perceptron

LEARNERS = {
    "logistic": Logistic(),
    "one-vs-rest": Logistic(multiclass="one-vs-rest"),
    "one-vs-one": Logistic(multiclass="one-vs-one"),
    "inverse-time": Logistic(optimizer="inverse-time"),
    "batch": Logistic(optimizer="batch", epochs=15),
    "uniform": Logistic(mixing="uniform"),
    "plain features": Logistic(weighting="none", normalize=False),
    "idf": Logistic(weighting="idf", l2=0.1),
    "perceptron": Perceptron(),
    "plain perceptron": Perceptron(averaged=False),
    "perceptron, one-vs-one": Perceptron(multiclass="one-vs-one"),
    "svm": SVM(),
    "svm, one-vs-rest": SVM(multiclass="one-vs-rest"),
    "naive-bayes": NaiveBayes(),
}


@pytest.fixture(params=LEARNERS)
def learner(request):
    return LEARNERS[request.param]


@pytest.mark.parametrize(("labels", "shards"), [(2, 1), (2, 9), (3, 1), (12, 3)])
def test_learns_a_separable_set(learner, labels, shards, fit, features, topics, accuracy):
    counts = {f"t{n}": 40 for n in range(labels)}
    model = fit(features(topics(counts, own=0.7)), dataclasses.replace(learner, shards=shards))
    assert accuracy(model, topics(counts, seed=1, own=0.7)) >= 0.97


def test_is_repeatable_in_any_order_and_batches(learner, fit, features, topics):
    examples = topics({"a": 160, "b": 160, "c": 160})
    learner = dataclasses.replace(learner, shards=3)
    shuffled = [examples[n] for n in np.random.default_rng(0).permutation(len(examples))]
    batches = [features(shuffled[n::5], name=str(n)) for n in range(5)]
    assert fit(batches, learner).rows.tobytes() == fit(features(examples), learner).rows.tobytes()


def test_saves_and_loads(learner, fit, features, topics, tmp_path):
    examples = topics({"a": 10, "b": 10, "c": 10})
    model = fit(features(examples), learner)
    model.save(tmp_path / "model")
    loaded = Model.load(tmp_path / "model")
    texts = [text for _, text in examples] + ["", "nothing known"]
    assert loaded.predict(texts) == model.predict(texts)
    assert (loaded.learner, loaded.recipe, loaded.history) == (learner, model.recipe, model.history)
    assert {p.probability is not None for p in model.predict(texts)} == {learner.has_probabilities}
