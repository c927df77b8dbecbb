"""Writes the files that `native/library.c` includes: a model's code, its data, and `model.h`."""

import re
from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files
from pathlib import Path

from depute.delegates.simd.native import digest, pool_state
from depute.library.contents import Contents
from depute.library.graphs import fingerprint
from depute.library.graphs.delegated import Delegated
from depute.library.graphs.standalone import Standalone
from depute.library.payload.code import Code, instruction_sets
from depute.library.payload.constants import Store
from depute.library.payload.data import Data
from depute.library.payload.derivation import Derivations
from depute.library.payload.plan import Address, Op, Slot
from depute.library.payload.programs import MAX_THREADS, Writer
from depute.model import Subgraph, Tensor
from depute.model.schema import TENSOR_TYPES
from depute.runtime.execute.host import MAX_PASSES

_TYPES = "FLOAT32 FLOAT16 BFLOAT16 INT32 INT16 INT8 UINT8 INT4 UINT4 INT2".split()


def write_sources(contents: Contents, architecture: str, folder: Path) -> None:
    """Fills a new folder with all that `toolchain` compiles, for any system. It is slow."""
    payload = _Payload(architecture)
    lines = [*_settings(contents), *payload.constants()]
    if contents.standalone:
        lines += payload.standalone(contents.standalone)
    if contents.delegated:
        lines += payload.delegate(contents.model.subgraphs, contents.delegated)
    folder.mkdir(parents=True)
    for source in (files(__package__) / "native").iterdir():
        (folder / source.name).write_bytes(source.read_bytes())
    (folder / "model.h").write_text("\n".join([*lines, ""]), "ascii")
    (folder / "code.bin").write_bytes(payload.code.text)
    with (folder / "data.bin").open("wb") as file:
        file.writelines(payload.data.parts())


def _settings(contents: Contents) -> list[str]:
    defined = dict(
        NAME=contents.name,
        HAS_STANDALONE=int(contents.standalone is not None),
        HAS_DELEGATE=int(bool(contents.delegated)),
        FALLS_BACK=int(contents.falls_back),
        MAX_PASSES=MAX_PASSES,
    )
    return [f"#define {name} {value}" for name, value in defined.items()]


class _Payload:
    """Its methods return the lines of C that say where things are."""

    def __init__(self, architecture: str) -> None:
        self.code, self.data = Code(architecture), Data()
        self._isas = instruction_sets(architecture)

    def constants(self) -> list[str]:
        sets = (
            _braces(
                [f'"{isa.name}"', "|".join(re.sub(r"\W", "_", f).upper() for f in isa.features)]
            )
            for isa in self._isas
        )
        return [
            _enum(**{each.name: each.value for each in Op}),
            _enum(**{each.name: each.value for each in Slot}),
            _enum(**{name: TENSOR_TYPES.index(name) for name in _TYPES}),
            _enum(**{name.upper(): start for name, start in self.code.driver.items()}),
            _enum(LINE=pool_state.LINE, QUEUES=pool_state.QUEUES, MAX_THREADS=MAX_THREADS),
            "static const struct { const char *name; int features; }",
            f"instruction_sets[] = {_braces(sets)};",
        ]

    def standalone(self, graph: Standalone) -> list[str]:
        def locate(constant: Tensor) -> Address:
            assert constant.data is not None
            return Address(Slot.DATA, self.data.plain(digest.raw(constant.data).data))

        constants = ((t, each.tensors) for each in graph.model.subgraphs for t in each.tensors)
        plans = self._plans(Store(self.data, Derivations(constants), locate), graph.write)
        sizes = [tensor.nbytes for tensor in (*graph.inputs, *graph.outputs)]
        return [
            _enum(INPUTS=len(graph.inputs), OUTPUTS=len(graph.outputs)),
            f"static const size_t buffer_sizes[] = {_braces([*sizes, 0])};",
            f"static const Plans standalone_plans = {plans};",
        ]

    def delegate(self, subgraphs: Sequence[Subgraph], delegated: Sequence[Delegated]) -> list[str]:
        """It knows the model's other subgraphs too, so as to pass over them in silence."""
        lines, graphs, taken = [], [], [each for each in delegated if each.taken]
        for number, graph in enumerate(taken):
            derivations = Derivations((t, graph.stored.tensors) for t in graph.tensors)
            store = Store(self.data, derivations, lambda t: Address(Slot.TENSORS + t.index))
            lines.append(f"static const Plans plans{number} = {self._plans(store, graph.write)};")
            *hashes, recipe = graph.fingerprint()
            counts = len(graph.stored.tensors), len(graph.stored.nodes), graph.partition_count
            hashes = [fingerprint.of_structure(graph.stored), *hashes]
            numbers = _braces(self.data.numbers(recipe))
            graphs.append(_braces([*map(hex, hashes), *counts, numbers, f"plans{number}"]))
        others = (each for each in subgraphs if all(each is not g.stored for g in taken))
        graphs += (f"{{.structure = {hex(fingerprint.of_structure(each))}}}" for each in others)
        return [*lines, f"static const Graph graphs[] = {_braces(graphs)};"]

    def _plans(self, store: Store, write: Callable[[Writer], None]) -> str:
        def plan(writer: Writer) -> str:
            write(writer)
            lists = (_braces(self.data.numbers(words)) for words in writer.plan.words())
            return _braces([*writer.plan.sizes.values(), int(writer.plan.is_shared), *lists])

        return _braces(
            _braces(
                plan(Writer(self.code, store, isa, is_threaded)) for is_threaded in (False, True)
            )
            for isa in self._isas
        )


def _braces(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def _enum(**values: int) -> str:
    return f"enum {_braces(f'{name} = {value}' for name, value in values.items())};"
