"""Which engines are there, and whether the app uses each."""

from collections.abc import Iterator

from depute.trace.engines import Engine, engines
from depute.trace.gathering import Gathered
from depute.trace.hops import dependencies
from depute.trace.hops.libraries import Libraries
from depute.trace.hops.native_side import NativeSide
from depute.trace.report import AppFile, EngineReport, Evidence


def engine_reports(
    found: Gathered, libraries: Libraries, native: NativeSide, files: list[AppFile]
) -> Iterator[tuple[Engine, EngineReport]]:
    is_project = any(not found.engine_owning(each) for each in found.written) or (
        not found.written and any(layout.modules for layout in found.layouts)
    )
    is_app = any(".dex!/" in each.file for each in found.contents.code)
    for engine in engines():
        used, there = _use(engine, files), _presence(engine, found, libraries)
        if not used and there and not is_project:
            used = _use_in_app(engine, libraries, native, files) if is_app else there
        if used:
            yield engine, EngineReport(engine.name, True, used)
        elif there:
            yield engine, EngineReport(engine.name, False, there)


def propagate_use(
    reports: dict[Engine, EngineReport], found: Gathered, libraries: Libraries
) -> None:
    """Passes use on: from an engine to its dependencies, and to the engine that it is built on."""
    for engine, report in reports.items():  # that one comes after it
        needed = next((e for e in found.dependencies if e.engine == engine.name and e.in_use), None)
        if needed and not report.in_use:
            report.in_use = True
            report.reason = Evidence(needed.reason, needed.file, needed.line, needed.basis)
        if report.in_use:
            dependencies.mark_engine(found, engine)
            continue
        for user in (e for e in reports if e.built_on == engine.name and reports[e].in_use):
            if own := libraries.of(engine):
                report.in_use = True
                report.reason = Evidence(f"{user.name} runs on it", own[0].file, None, "known")


def _use(engine: Engine, files: list[AppFile]) -> Evidence | None:
    own = [file for file in files if file.engine == engine.name]
    direct = (evidence for file in own for evidence in file.evidence)
    indirect = (Evidence(f"uses {file.through}", file.file) for file in own)
    return next(direct, None) or next(indirect, None)


def _presence(engine: Engine, found: Gathered, libraries: Libraries) -> Evidence | None:
    for each in found.dependencies:
        if each.engine == engine.name:
            return Evidence(f"declares {each.coordinate}", each.file, each.line)
    for report in libraries.reports.values():
        for verb, traits in (("has", report.engines), ("imports", report.calls_into)):
            if trait := next((each for each in traits if each.name == engine.name), None):
                return Evidence(f"{verb} {trait.evidence}", report.file)
    for code in found.code:
        if found.engine_owning(code) is engine:
            return Evidence(f"is in the package {code.package}", code.file)
    for source in found.sources.get(engine, []):
        if any(source.root.is_relative_to(layout.tree.root) for layout in found.layouts):
            return Evidence("holds its source", source.tree.label(source.root))
    return None


def _use_in_app(
    engine: Engine, libraries: Libraries, native: NativeSide, files: list[AppFile]
) -> Evidence | None:
    """Looks for use of an engine that no class names: from C++, Dart or C#, or by reflection."""
    own = libraries.of(engine)
    for elf, report in libraries.reports.items():
        for each in (other for other in own if report.part_of != engine.name):
            if each.name in elf.needs or f"{each.name}\n" in elf.strings:
                return Evidence(f"names {each.name}", elf.file, None, "inferred")
    if any(file.engine for file in files):  # this app's classes do name what they use
        return None
    for each_native in (each for natives in native.natives.values() for each in natives):
        if engine in native.engines[id(each_native)]:
            what = "declares its natives, though no other class names it"
            return Evidence(what, each_native.file, None, "inferred")
    return Evidence("is the app's only engine", own[0].file, None, "inferred") if own else None
