"""The advice that `check --target` returns. Its fields are also those of the JSON."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Advice:
    """How to set up one platform's delegates in an app."""

    # The targets to try, best first. The last is always XNNPACK.
    order: tuple[str, ...]
    # For each of the platform's targets, why it has its place, or none.
    reasons: dict[str, str]
    # "kotlin" or "swift"
    language: str
    code: str
