"""Commands that measure beam-clf beside its peers. Run each with `python -m benchmarks.NAME`."""
