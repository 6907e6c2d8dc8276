"""A channel from wherever work is done to whoever is watching. Beam's metrics come too late."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

COMPILING = "Compiling"


class Step(NamedTuple):
    """`amount` more of an activity's `total` is done."""

    activity: str
    amount: int
    total: int


_watchers: list[Callable[[Step], None]] = []


def report(activity: str, amount: int, total: int) -> None:
    if _watchers:
        _watchers[-1](Step(activity, amount, total))


@contextlib.contextmanager
def watched_by(watcher: Callable[[Step], None]) -> Iterator[None]:
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.pop()
