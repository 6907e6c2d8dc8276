"""Score ordinary rows inside a pipeline of your own: here, JSON Lines with a `text` field.

python pipelines/score_rows.py tickets.jsonl spam.model scored [Beam's flags]

Any source of dicts will do, such as ReadFromBigQuery, and any sink. Each row keeps its fields, and
gains `prediction`, `score` and `probability`. The model can also be a store.
"""

import json
import sys

import apache_beam as beam

import beam_clf
from beam_clf import transforms as clf


def main(rows_path: str, model_path: str, output_prefix: str, *beam_flags: str) -> None:
    with beam_clf.Pipeline(beam_flags) as pipeline:
        _ = (
            pipeline
            | beam.io.ReadFromText(rows_path)
            | "Parse" >> beam.Map(json.loads)
            | clf.Score(model_path, beam_clf.ReadOptions(text_columns=("text",)))
            | "Format" >> beam.Map(json.dumps)
            | beam.io.WriteToText(output_prefix, ".jsonl")
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
