"""The Python interface as commands, to be timed like the command line: JOB INPUT MODEL OUTPUT."""

import json
import sys
import timeit
from pathlib import Path
from statistics import median

import beam_clf


def train(source: str, _: str, output: str) -> None:
    from beam_clf import transforms as clf

    with beam_clf.Pipeline() as pipeline:
        (
            pipeline
            | clf.ReadDocuments(source)
            | clf.Featurize()
            | clf.Train()
            | clf.WriteModel(output)
        )


def batches(source: str, model: str, output: str) -> None:
    from beam_clf import transforms as clf

    with beam_clf.Pipeline() as pipeline:
        pipeline | clf.ReadDocuments(source) | clf.Score(model) | clf.WriteRows(output)


def rows(source: str, model: str, output: str) -> None:
    import apache_beam as beam

    from beam_clf import transforms as clf

    with beam_clf.Pipeline() as pipeline:
        scored = pipeline | beam.io.ReadFromText(source) | beam.Map(json.loads) | clf.Score(model)
        scored | beam.Map(lambda row: row["prediction"]) | beam.io.WriteToText(output)


def predict(source: str, model: str, output: str) -> None:
    with open(source, "rb") as file:
        predictions = beam_clf.Model.load(model).predict(map(json.loads, file))
    Path(output).write_text("".join(f"{prediction.label}\n" for prediction in predictions))


def latency(source: str, model: str) -> None:
    """Print the median seconds of one warm prediction."""
    loaded, message = beam_clf.Model.load(model), [Path(source).read_bytes()]
    print(median(timeit.repeat(lambda: loaded.predict(message), number=1, repeat=1000)))


if __name__ == "__main__":
    job, *arguments = sys.argv[1:]
    globals()[job](*arguments)
