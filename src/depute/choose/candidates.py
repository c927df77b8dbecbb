"""Which delegates to try, and on how many threads."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from depute.errors import InputError
from depute.runtime import registry
from depute.runtime.chain import Request, name_of
from depute.runtime.choices import MAX_THREADS

Requests = Request | Sequence[Request]

# The entry point NAME-fp16 is the delegate NAME in float16.
HALVES = "-fp16"


@dataclass(frozen=True)
class Candidate:
    request: Request
    name: str
    # Whether the user asked for it.
    is_named: bool
    threads: int = 1


def installed() -> list[Candidate]:
    """`reference` comes last, being the slowest."""
    names = sorted(registry.installed(), key=lambda name: name == "reference")
    return [Candidate(name, name, is_named=False) for name in names]


def named(requests: Requests | None) -> list[Candidate]:
    is_many = isinstance(requests, Sequence) and not isinstance(requests, str)
    listed: list = [*requests] if is_many else [requests] if requests else []  # type: ignore[misc]
    found, known = dict[str, Candidate](), registry.installed()
    for request in listed:
        name = name_of(request)
        if isinstance(request, str):
            if request not in known:
                raise InputError(f"there is no delegate {name!r}: choose from {', '.join(known)}")
        elif name in found:
            name = f"{name} #{len(found) + 1}"
        found.setdefault(name, Candidate(request, name, is_named=True))
    return [*found.values()]


def thread_counts(threads: int | Iterable[int]) -> list[int]:
    counts = sorted(set(threads) if isinstance(threads, Iterable) else {threads})
    if not counts or not all(count == int(count) and 1 <= count <= MAX_THREADS for count in counts):
        raise InputError(f"a number of threads is from 1 to {MAX_THREADS}, not {threads!r}")
    return [*map(int, counts)]
