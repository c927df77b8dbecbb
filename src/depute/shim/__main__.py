"""python -m depute.shim SCRIPT [ARGUMENT...], or with -m MODULE in place of the script."""

import importlib.util
import os
import runpy
import sys
from typing import NoReturn

from depute.shim import install

_USAGE = "usage: python -m depute.shim (SCRIPT | -m MODULE) [ARGUMENT ...]"


def _refuse(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(2)


def _exists(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except (ImportError, ValueError):
        return False


def main(arguments: list[str]) -> None:
    install()
    match arguments:
        case ["-h" | "--help"]:
            print(_USAGE)
        case ["-m", module, *rest]:
            if not _exists(module):
                _refuse(f"depute: there is no module {module!r}")
            sys.argv = [module, *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_] if not script.startswith("-"):
            if not os.path.exists(script):
                _refuse(f"depute: {script!r}: No such file or directory")
            sys.argv, sys.path[0] = arguments, os.path.dirname(os.path.realpath(script))
            runpy.run_path(script, run_name="__main__")
        case _:
            _refuse(_USAGE)


if __name__ == "__main__":
    main(sys.argv[1:])
