"""The import hook. A package that is really installed keeps everything but its interpreter."""

import importlib
import importlib.abc
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn, cast

from depute import interpreter
from depute.runtime.delegate import Delegate

_INTERFACE = {name: getattr(interpreter, name) for name in interpreter.__all__}
_INTERFACE["Delegate"] = Delegate
# Programs compare it with the release that they need.
_VERSION = {"__version__": "2.20.0+depute"}

_ALWAYS_OURS = ("tflite_runtime.interpreter", "ai_edge_litert.interpreter")
_STAND_INS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(_ALWAYS_OURS, _INTERFACE),
    **dict.fromkeys(["tflite_runtime", "ai_edge_litert", "tensorflow"], _VERSION),
    "tensorflow.lite": _INTERFACE,
    "tensorflow.lite.experimental": _INTERFACE,
    "tensorflow.lite.python": {},
    "tensorflow.lite.python.interpreter": _INTERFACE,
}
_PATCHED = ("tensorflow", "tensorflow.lite")


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _STAND_INS:
            return None
        real = None if name in _ALWAYS_OURS else self._real_spec(name, path)
        if real is None:
            return ModuleSpec(name, self, is_package=True)
        if name in _PATCHED and real.loader:
            real.loader = cast(importlib.abc.Loader, _Patching(real.loader))
        return real

    def exec_module(self, module: ModuleType) -> None:
        def missing(name: str) -> NoReturn:
            raise AttributeError(
                f"{module.__name__} has no {name!r}: this is depute's stand-in for it, "
                "which offers only the interpreter"
            )

        vars(module).update(_STAND_INS[module.__name__], __getattr__=missing)
        for name in _STAND_INS:
            if name.rpartition(".")[0] == module.__name__:
                importlib.import_module(name)

    def adopt_loaded_modules(self) -> None:
        for name in sys.modules.keys() & _ALWAYS_OURS:
            vars(sys.modules[name]).update(_INTERFACE)
        for name in sys.modules.keys() & _PATCHED:
            _patch(sys.modules[name])

    def _real_spec(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        for finder in sys.meta_path:
            spec = None if finder is self else finder.find_spec(name, path)
            # A folder that merely bears the name, as in a clone of TensorFlow, is not the package.
            if spec and (spec.origin or "." in name):
                return spec
        return None


class _Patching:
    """TensorFlow's own loader, followed by the swap."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _patch(module)


def _patch(module: ModuleType) -> None:
    lite: Any = getattr(module, "lite", None) if module.__name__ == "tensorflow" else module
    if hasattr(lite, "Interpreter"):
        lite.Interpreter = interpreter.Interpreter
    if hasattr(getattr(lite, "experimental", None), "load_delegate"):
        lite.experimental.load_delegate = interpreter.load_delegate
