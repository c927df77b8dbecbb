"""The comparison fails when it should, and only then. It is tried on copies of the release."""

import re

import pytest

from tests.release.interface import Interface, breaks
from tests.release.sources import RELEASES, edit, unpack

pytestmark = pytest.mark.slow

INTERPRETER = "interpreter/interpreter.py"
REMOVED = "public object was removed"

# What is to be said of each edit, which is a file, a text in it, and what takes its place.
BREAKS = {
    "depute.Interpreter.__init__(strict): parameter was removed": (
        INTERPRETER,
        "        strict: bool = False,\n",
        "        **others,\n",
    ),
    "depute.load_delegate(options): parameter is now required": (
        INTERPRETER,
        "options: Mapping[Any, Any] | None = None",
        "options",
    ),
    "depute.Interpreter.invoke(times): parameter was added as required": (
        INTERPRETER,
        "def invoke(self)",
        "def invoke(self, times)",
    ),
    "depute.Interpreter.get_tensor(subgraph_index): positional parameter was moved": (
        INTERPRETER,
        "def get_tensor(self, tensor_index: int, ",
        "def get_tensor(self, tensor_index: int, copy=True, ",
    ),
    "depute.llm.load(threads): parameter was removed": (
        "llm/language_model.py",
        "    threads: int | None = None",
        "    num_threads: int | None = None",
    ),
    "depute.llm.Chat.send(seed): parameter was removed": (
        "llm/chat.py",
        "def send(self, text: str, **options: Any)",
        "def send(self, text: str, *, temperature=None, top_k=None, top_p=None, max_tokens=None)",
    ),
    "depute.delegates.Metal.__init__(precision): parameter default was changed": (
        "delegates/metal/__init__.py",
        'precision: str = "float32"',
        'precision: str = "float16"',
    ),
    "depute.bench(warm_up_runs): parameter default was changed": (
        "choose/benchmark.py",
        "warm_up_runs: int = 1",
        "warm_up_runs: int = 2",
    ),
    "depute.tune(min_share): parameter default was changed": (
        "runtime/chain.py",
        "LEAST_SHARE = 0.9",
        "LEAST_SHARE = 0.8",
    ),
    f"depute.Interpreter._get_ops_details: {REMOVED}": (INTERPRETER, "def _get_ops_", "def _ops_"),
    f"depute.Interpreter.__enter__: {REMOVED}": (INTERPRETER, "def __enter__", "def _enter"),
    f"depute.OpResolverType.BUILTIN: {REMOVED}": (INTERPRETER, "    BUILTIN = 1\n", ""),
    "depute.OpResolverType.BUILTIN_REF: its value was changed": (INTERPRETER, "F = 2", "F = 9"),
    f"depute.choose.to_html: {REMOVED}": ("choose/__init__.py", '    "to_html",\n', ""),
    f"depute.llm.Reply.stop_reason: {REMOVED}": ("llm/reply.py", "self.stop_reason", "self.why"),
    f"depute.delegates.Xnnpack.device: {REMOVED}": (
        "delegates/litert/__init__.py",
        "def device",
        "def place",
    ),
    f"depute.choose.Measurement.latency.median.low_ms: {REMOVED}": (
        "choose/results.py",
        "    low_ms: float | None\n",
        "",
    ),
    "depute.choose.Report.accuracy: its type was changed": (
        "choose/results.py",
        "accuracy: Accuracy | None",
        "accuracy: float | None",
    ),
    "depute.PrepareError: it is no longer a ValueError": (
        "errors.py",
        "PrepareError(RuntimeError, ValueError)",
        "PrepareError(RuntimeError)",
    ),
}

HARMLESS = [
    (INTERPRETER, "strict: bool = False,\n", "new: int = 0, strict: bool = False,\n"),
    (INTERPRETER, "    def invoke(", "    def new(self): ...\n    @guarded\n    def invoke("),
    (INTERPRETER, "def __exit__(self, *_", "def __exit__(self, *error"),
    (INTERPRETER, "def _executor(self, subgraph_index: int", "def _other(self"),
    ("interpreter/signature.py", "owner: object, ", "lock, "),
    ("__init__.py", "__all__ = [", 'Interpreter.__module__ = "depute"\n__all__ = ["NodeTime", '),
    ("__init__.py", "if TYPE_CHECKING:", "from depute.choose.results import NodeTime\nif True:"),
    (
        "errors.py",
        "class ModelError(ValueError)",
        "class _B(ValueError): ...\nclass ModelError(_B)",
    ),
    ("choose/results.py", "    low_ms: float | None\n", "    new: int\n    low_ms: float | None\n"),
    ("choose/tuning.py", "= LEAST_SHARE,", "= 0.9,"),
]


def rename(source, old, new):
    for path in source.rglob("*.py"):
        path.write_text(re.sub(rf"\b{old}\b", new, path.read_text("utf-8")), "utf-8")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return Interface(unpack(RELEASES[0], tmp_path_factory.mktemp("released")))


def test_each_kind_of_break_is_named(released, tmp_path):
    source = unpack(RELEASES[0], tmp_path)
    for each in BREAKS.values():
        edit(source, *each)
    found = breaks(released, Interface(source))
    twice = [line for line in found if re.match(r"depute\.choose\.(bench|tune)\(", line)]
    assert len(twice) == 2 and {*found} - {*twice} == {*BREAKS}


def test_additions_and_moves_pass(released, tmp_path):
    source = unpack(RELEASES[0], tmp_path)
    for each in HARMLESS:
        edit(source, *each)
    for old, new in [("runtime", "core"), ("interpreter", "face"), ("choose.results", "found")]:
        for path in source.glob(f"depute/{old.replace('.', '/')}*"):
            path.rename(source / "depute" / (new + path.suffix))
        rename(source, f"depute.{old}", f"depute.{new}")
    rename(source, "Estimate", "Interval")
    moved = Interface(source)
    assert moved.find("depute.Delegate").path == "depute.core.delegate.Delegate"
    assert breaks(released, moved) == []
