"""Train a model, and cross-validate the same settings, on one reading of the archive.

python pipelines/train_and_evaluate.py sample_data/mail spam.model [Beam's flags]
"""

import sys

import beam_clf
from beam_clf import transforms as clf


def main(archive: str, model_path: str, *beam_flags: str) -> None:
    learner = beam_clf.Logistic()
    with beam_clf.Pipeline(beam_flags) as pipeline:
        features = pipeline | clf.ReadDocuments(archive) | clf.Featurize()
        _ = features | clf.Train(learner) | clf.WriteModel(model_path)
        (evaluation,) = pipeline.collect(features | clf.CrossValidate(learner, beam_clf.KFold(5)))
    print(evaluation)


if __name__ == "__main__":
    main(*sys.argv[1:])
