from depute.choose.results import Estimate, Latency, Measurement, Sustained
from depute.choose.selection import Goal, select


def figures(median, p90=None):
    return Latency(100, *(Estimate(ms, ms, ms) for ms in (median, p90 or median, 99)))


def timed(name, median, p90=None, threads=1, hot=None, **fields):
    cold = figures(median, p90)
    return Measurement(
        name,
        threads,
        runs_on_cpu=name in ("simd", "xnnpack"),
        precision="float16" if name.endswith("fp16") else "float32",
        latency=cold,
        sustained=hot and Sustained(60, cold, figures(hot), hot / median, "throttling", "hot", []),
        **fields,
    )


def outcome(candidates, *goal):
    """The chosen one's place, and the reasons."""
    judged, chosen, _ = select(candidates, Goal(*goal))
    reasons = [each.rejected for each in judged]
    assert reasons.count(None) == (chosen is not None)
    return judged.index(chosen) if chosen else None, reasons


FIELD = [
    timed("simd", 20, 22),
    timed("simd", 11, 17, threads=2),
    timed("gpu", 8),
    timed("gpu-fp16", 4),
]


def test_without_a_budget_the_fastest():
    chosen, reasons = outcome(FIELD)
    assert chosen == 3 and reasons[0] == "it is slower: its median of 20 ms is 5x that of gpu-fp16"


def test_with_a_budget_the_least_whose_p90_is_enough():
    assert [outcome(FIELD, budget)[0] for budget in (30, 21, 16, 5, 3)] == [0, 1, 2, 3, None]
    assert [reason.rpartition(", and ")[2] for reason in outcome(FIELD, 30)[1][1:]] == [
        "has fewer threads",
        *["runs on the CPU"] * 2,
    ]
    _, reasons = outcome(FIELD, 16)
    assert reasons[1] == "its p90 of 17 ms is over the budget of 16 ms"
    assert reasons[3].endswith("keeps full precision")


def test_the_closest():
    _, chosen, closest = select(FIELD, Goal(3))
    assert (chosen, closest.delegate) == (None, "gpu-fp16") and "budget" in closest.rejected


def test_simd_wins_a_tie_of_five_percent():
    for rival in ("gpu", "xnnpack"):
        chosen, reasons = outcome([timed(rival, 10), timed("simd", 10.4)])
        assert chosen == 1 and "tied within 5% with simd" in reasons[0]
        assert outcome([timed(rival, 10), timed("simd", 10.6)])[0] == 0
    assert outcome([timed("xnnpack", 10), timed("simd", 10.4)], 50)[0] == 1
    assert outcome([timed("xnnpack", 10), timed("simd", 10.6)], 50)[0] == 0
    assert outcome([timed("simd", 10, threads=4), timed("simd", 10.4, threads=2)])[0] == 1


def test_start_up_counts():
    field = [timed("gpu", 5, start_up_ms=2500), timed("npu", 5.1, start_up_ms=300)]
    assert outcome(field)[0] == 1
    field = [timed("gpu", 5, start_up_ms=2500), timed("simd", 10, start_up_ms=50)]
    assert [outcome(field, None, runs)[0] for runs in (None, 100, 1000)] == [0, 1, 0]


def test_the_hot_figure_counts():
    field = [timed("simd", 10, hot=20), timed("npu", 12)]
    for budget in (None, 16):
        chosen, reasons = outcome(field, budget)
        assert chosen == 1 and "throttles" in reasons[0] and "20 ms when hot" in reasons[0]


def test_one_that_is_ruled_out_stays_out():
    field = [timed("npu", 1, rejected="it crashed"), timed("simd", 10)]
    assert outcome(field) == (1, ["it crashed", None])
    assert select(field[:1], Goal(5))[1:] == (None, None)
