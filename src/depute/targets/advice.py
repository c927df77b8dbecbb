"""Recommends an order of fallback among a platform's delegates, from what each would take."""

from collections.abc import Mapping
from dataclasses import dataclass

from depute.targets import snippets
from depute.targets.catalog import NNAPI, PLATFORMS, XNNPACK, api_level_or_default
from depute.targets.results import Advice

# With less of the compute than this, what stays on the CPU and the copies would cost the gain.
LEAST_COMPUTE = 0.9
# Each partition is a round trip to the accelerator. NNAPI's own default stops at this many too.
MOST_PARTITIONS = 3


@dataclass(frozen=True)
class Share:
    """What a target takes of a model. `operators` and `compute` are from 0 to 1."""

    operators: float
    compute: float
    partitions: int
    # As in `Prediction`.
    failure: str | None = None


def advise(platform: str, shares: Mapping[str, Share], api_level: int | None = None) -> Advice:
    """Orders a platform's targets, from the share of each. `api_level` is for NNAPI."""
    level, names = api_level_or_default(api_level), PLATFORMS[platform]
    accelerators = [name for name in names if name != XNNPACK]
    objections = {name: _objection(name, shares[name], level) for name in accelerators}
    # Shares within a few percent tie, and the platform's own order then decides.
    order = [name for name in accelerators if not objections[name]]
    order.sort(key=lambda name: (shares[name].partitions, shares[name].compute < 0.97))

    reasons = {
        name: f"{'first' if name == order[0] else 'next'}: {_takes(shares[name])}" for name in order
    }
    if NNAPI in order:
        last = snippets.LAST_NNAPI_LEVEL
        reasons[NNAPI] += (
            f", at most; only on API levels {level} to {last}, as Android 15 deprecates it"
        )
    place = "last" if order else "alone"
    reasons[XNNPACK] = f"{place}: it is the CPU, which every phone has; {_takes(shares[XNNPACK])}"
    reasons |= {name: f"left out: {fact}" for name, fact in objections.items() if fact}
    if platform == "android":
        return Advice((*order, XNNPACK), reasons, "kotlin", snippets.kotlin(order, level))
    return Advice((*order, XNNPACK), reasons, "swift", snippets.swift(order))


def _objection(name: str, share: Share, level: int) -> str | None:
    if name == NNAPI and level > snippets.LAST_NNAPI_LEVEL:
        return "NNAPI is deprecated from Android 15, so only a measurement should pick it"
    if share.failure:
        return f"it fails on {share.failure}"
    if share.compute < LEAST_COMPUTE:
        return f"{_takes(share)}, and under {LEAST_COMPUTE:.0%} is seldom worth the copies"
    if share.partitions > MOST_PARTITIONS:
        return f"{_takes(share)}, and over {MOST_PARTITIONS} round trips are seldom worth it"
    return None


def _takes(share: Share) -> str:
    if not share.partitions:
        return "it takes nothing"
    partitions = f"{share.partitions} partition{'s' * (share.partitions > 1)}"
    operators, compute = (int(100 * part + 1e-9) for part in (share.operators, share.compute))
    return f"it takes {operators}% of the operators and {compute}% of the compute, in {partitions}"
