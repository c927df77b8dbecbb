"""The dependency behind each import, and so which of those declared are used."""

import re
from collections.abc import Iterable

from depute.trace.engines import Engine, matches, owner
from depute.trace.formats.records import Code
from depute.trace.gathering import Gathered
from depute.trace.hops.names import Index
from depute.trace.project.declared import engine_of, is_built
from depute.trace.project.gradle import is_for_tests, module_named
from depute.trace.report import Basis, Dependency, Import

# These are in many coordinates, and in few of their packages.
_NOISE = set("com org io net github gitlab android ktx jvm java lib sdk aar jar libs".split())


def attribute(found: Gathered, imports: Iterable[tuple[Code, Import]]) -> None:
    usable = [
        e for e in found.dependencies if is_built(e) and e.kind in ("maven", "file", "module")
    ]
    for code, each in imports:
        own = [other for other in usable if other.module == found.modules.get(code)]
        if match := _provider(found, each.name, own) or _provider(found, each.name, usable):
            each.dependency, each.basis = match[0].coordinate, match[1]
            for same in (other for other in usable if other.coordinate == each.dependency):
                if same is match[0] or same.module == match[0].module:
                    use(same, f"{each.file}:{each.line} imports {each.name}", match[1])


def use(dependency: Dependency, reason: str, basis: Basis) -> None:
    if not dependency.in_use:
        dependency.in_use, dependency.reason, dependency.basis = True, reason, basis


def mark_modules(found: Gathered, index: Index) -> None:
    modules = [module for layout in found.layouts for module in layout.modules]
    crossings = {
        (found.modules[code], found.modules.get(used)): code
        for code in found.written
        for used in index.used_by(code)
    }
    for each in (
        other for other in found.dependencies if other.kind == "module" and is_built(other)
    ):
        target = module_named(modules, each.coordinate)
        if target and (user := crossings.get((each.module, target.name))):
            use(each, f"{user.file} uses its classes", "seen")


def mark_engine(found: Gathered, engine: Engine) -> None:
    """For an engine in use: how it is brought in, and what it needs."""
    built = [each for each in found.dependencies if is_built(each)]
    own = [each for each in built if engine_of(each, companions=False) is engine]
    is_imported = any(each.in_use for each in own)
    for each in own:
        # Of several artifacts only the imported ones count, unless a switch chooses among them.
        if each.kind in ("cmake", "submodule") or not is_imported or each.active is None:
            use(each, f"it brings {engine.name}, which is in use", "inferred")
    for each in built:
        if matches(":".join(each.coordinate.split(":")[:2]), engine.needs):
            use(each, f"{engine.name} needs it", "known")


def mark_the_rest(found: Gathered, links: set[str], loaded: set[str]) -> None:
    """`loaded` has the files of the libraries that the app loads."""
    linked = {name.lower().partition("::")[0] for name in links}
    for each in (other for other in found.dependencies if not other.in_use):
        if is_for_tests(each.configuration or ""):
            each.reason = "only for tests"
        elif each.active is False:
            is_submodule = each.kind == "submodule"
            each.reason = (
                "the build does not compile it" if is_submodule else "not in a plain build"
            )
        elif each.artifact and any(file.startswith(f"{each.artifact}!") for file in loaded):
            use(each, "the app loads its library", "seen")
        elif each.kind == "cmake" and not each.engine and each.coordinate.lower() in linked:
            use(each, "a target links it", "seen")
        elif each.kind == "submodule" and not each.engine:
            use(each, "the native build adds it", "seen")
        else:
            each.reason = {
                "platform": "it only sets versions",
                "unresolved": "the script does not tell what this is",
            }.get(each.kind, "no code names it")
            each.basis = "seen" if each.artifact or each.engine else "inferred"


def _provider(
    found: Gathered, name: str, options: list[Dependency]
) -> tuple[Dependency, Basis] | None:
    for each in options:
        classes = found.contents.classes.get(each.artifact or "", set())
        package, _, last = name.rpartition(".")
        is_inside = not last[:1].isupper() and any(c.rpartition(".")[0] == package for c in classes)
        if name in classes or package in classes or is_inside:
            return each, "seen"
    closed = [each for each in options if not found.contents.classes.get(each.artifact or "")]
    if engine := owner(name):
        fits = [each for each in closed if each.engine == engine.name]
        # An archive that is not here, or is named after nothing, may be the engine's.
        unnamed = [each for each in closed if each.kind == "file" and not each.engine]
        if not fits and len(unnamed) == 1:
            return unnamed[0], "inferred"
    else:
        fits = [each for each in closed if not each.engine and _resembles(each, name)]
    best = max(fits, key=lambda each: _likeness(each, name), default=None)
    return (best, "known" if engine else "inferred") if best else None


def _words(text: str) -> set[str]:
    return set(re.findall("[a-z][a-z0-9]+", text.lower())) - _NOISE


def _parts(dependency: Dependency) -> tuple[str, str]:
    """Its group and name."""
    if dependency.kind == "maven":
        group, name, *_ = [*dependency.coordinate.split(":"), ""]
        return group, name
    return "", re.split("[:/]", dependency.coordinate)[-1]


def _resembles(dependency: Dependency, imported: str) -> bool:
    """Most libraries' packages start with their group, or hold their name."""
    (group, name), words = _parts(dependency), _words(re.sub(r"\.[A-Z].*", "", imported))
    shared = words & _words(f"{group} {name}")
    is_named = bool(_words(name)) and _words(name) <= words
    is_close = len(shared) > 1 and bool(shared & _words(name) - {"core"})
    return imported.startswith((f"{group}.", f"{name}.")) or is_named or is_close


def _likeness(dependency: Dependency, imported: str) -> tuple[int, bool, int]:
    """Words in common, then being the engine itself, then having few other words."""
    own, words = _words(" ".join(_parts(dependency))), _words(re.sub(r"\.[A-Z].*", "", imported))
    engine = engine_of(dependency)
    common = _words(" ".join(engine.packages)) if engine else set()
    is_main = engine_of(dependency, companions=False) is not None
    return len(own & words - common), is_main, -len(own - words)
