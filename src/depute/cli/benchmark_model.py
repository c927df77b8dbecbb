"""What Typer cannot parse: the flags of LiteRT's `benchmark_model`, and `--adb [SERIAL]`."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import typer
from typer.core import TyperCommand

from depute.cli.terminal import BadInput
from depute.runtime.delegation.chain import Request

_RENAMED = {
    "num_threads": "--threads={}",
    "num_runs": "--runs={}",
    "warmup_runs": "--warm-up-runs={}",
    "min_secs": "--min-time={}s",
    "max_secs": "--max-time={}s",
    "signature_to_run_for": "--signature={}",
}
_SWITCHES = {"enable_op_profiling": "--profile", "require_full_delegation": "--min-share=1"}
# The delegate that each turns on, and the flag that allows it float16.
_DELEGATES = {
    "use_xnnpack": ("xnnpack", None),
    "use_gpu": ("gpu", "gpu_precision_loss_allowed"),
    "use_nnapi": ("nnapi", "nnapi_allow_fp16"),
    "use_coreml": ("coreml", None),
}
_LIMITS = "max_delegated_partitions", "min_nodes_per_partition"
_BOOLEANS = {
    *_SWITCHES,
    *_DELEGATES,
    *(flag for _, flag in _DELEGATES.values() if flag),
    "report_peak_memory_footprint",  # it always is
}
_OTHERS = {
    *_RENAMED,
    *_LIMITS,
    "graph",
    "nnapi_accelerator_name",
    "input_layer",
    "input_layer_shape",
    "warmup_min_secs",
}
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


class PhoneCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        pairs = zip(args, [*args[1:], "-"], strict=True) if args else ()
        words = [
            f"{word}=" if word == "--adb" and not _is_serial(after) else word
            for word, after in pairs
        ]
        return super().parse_args(ctx, words)


class Command(PhoneCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta[__name__], ours = _split(args)
        return super().parse_args(ctx, [*_translated(ctx.meta[__name__]), *ours])


def _is_serial(word: str) -> bool:
    return not (word.startswith("-") or word.endswith(".tflite") or os.path.isfile(word))


def delegates(context: typer.Context, named: Sequence[str], on_phone: bool) -> list[Request]:
    """Returns the delegates that the flags ask for. As there, turning none on means the CPU."""
    from depute.choose.candidates import Configured

    flags, names = context.meta[__name__], [*named]
    for flag, (name, allows_float16) in _DELEGATES.items():
        if flags.get(flag):
            # It has float16 on a GPU unless told otherwise, and depute has not: so both.
            float16 = flags.get(allows_float16, None if name == "gpu" else False)
            names += [name] * (not float16) + [f"{name}-fp16"] * (float16 is not False)
    least = 0 if on_phone else 1  # there, 0 lifts NNAPI's limit
    limits = {f: n for f in _LIMITS if f in flags and (n := _number(flags, f)) >= least}
    accelerator = {flag: flags[flag] for flag in ["nnapi_accelerator_name"] if flags.get(flag)}
    if not names and (limits or accelerator or flags.keys() & _DELEGATES.keys()):
        names = ["xnnpack" if on_phone else "simd"]
    own = {name: limits | (accelerator if name.startswith("nnapi") else {}) for name in names}
    return [Configured(name, options) if options else name for name, options in own.items()]


def _split(arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    flags, ours, rest = dict[str, Any](), list[str](), [*arguments]
    while rest and rest[0] != "--":
        word = rest.pop(0)
        name, equals, value = word.removeprefix("--").partition("=")
        if not word.startswith("--") or not re.fullmatch(r"graph|[a-z]+(_[a-z0-9]+)+", name):
            ours.append(word)
        elif name in _BOOLEANS:
            if not equals:
                value = rest.pop(0) if rest and rest[0].lower() in _TRUTH else "true"
            if value.lower() not in _TRUTH:
                raise BadInput(f"--{name} is true or false, not {value!r}")
            flags[name] = _TRUTH[value.lower()]
        elif name not in _OTHERS:
            known = ", ".join(sorted(_BOOLEANS | _OTHERS))
            raise BadInput(f"there is no --{name}. Of benchmark_model's flags, bench takes {known}")
        elif not equals and not rest:
            raise BadInput(f"--{name} needs a value")
        else:
            flags[name] = value if equals else rest.pop(0)
    return flags, [*ours, *rest]


def _translated(flags: dict[str, Any]) -> Iterator[str]:
    if "graph" in flags:
        yield f"./{flags['graph']}" if flags["graph"].startswith("-") else flags["graph"]
    for flag, form in _RENAMED.items():
        if flag in ("min_secs", "max_secs") and re.fullmatch(r"[0.]+", flags.get(flag, "")):
            yield form.format(1e-6)
        elif flags.get(flag) and not (flag == "num_threads" and _number(flags, flag) < 1):
            yield form.format(flags[flag])
    yield from (own for flag, own in _SWITCHES.items() if flags.get(flag))
    shapes = [shape for shape in flags.get("input_layer_shape", "").split(":") if shape]
    names = [name for name in flags.get("input_layer", "").split(",") if name]
    if names and shapes and len(names) != len(shapes):
        raise BadInput(f"--input_layer has {len(names)} names for {len(shapes)} shapes")
    for name, shape in zip(names or [""] * len(shapes), shapes, strict=False):
        yield f"--input-shape={name}={shape}"


def _number(flags: dict[str, Any], flag: str) -> int:
    try:
        return int(flags.get(flag, 0))
    except ValueError:
        raise BadInput(f"--{flag} is a whole number, not {flags[flag]!r}") from None
