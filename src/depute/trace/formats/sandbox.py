"""Runs the readers in a second process, so that no file can crash, hang or exhaust this one."""

import atexit
import contextlib
import faulthandler
import os
import pickle
import subprocess
import sys
from importlib import import_module
from typing import Any

from depute.trace import limits

# The current folder may be the app's, and must not be on the child's path before it imports.
# It needs none of the runtime, so the package is put in place without running its __init__.
_START = f"""
import sys
sys.path[:] = sys.argv[1:]
from importlib.util import find_spec, module_from_spec
sys.modules["depute"] = module_from_spec(find_spec("depute"))
from {__name__} import serve
serve()
"""
_OUT_OF_TIME = 1  # faulthandler's exit status


class Damaged(Exception):
    """The file cannot be read. The message says why, and does not name it."""


class Sandbox:
    def __init__(self) -> None:
        self._child: subprocess.Popen | None = None
        atexit.register(self.close)

    def read(self, reader: str, size: int, *arguments: object) -> Any:
        """Calls `read` in the module of that name. The file's size sets the time that it gets."""
        seconds = limits.PARSER_SECONDS + size // limits.PARSER_BYTES_A_SECOND
        child = self._child = self._child or self._start()
        assert child.stdin and child.stdout
        try:
            pickle.dump((reader, seconds, arguments), child.stdin)
            child.stdin.flush()
            answer = pickle.load(child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(1)
            fate = f"took over {seconds} s" if child.returncode == _OUT_OF_TIME else "crashed"
            self.close()
            raise Damaged(f"damaged: its parser {fate}") from None
        except BaseException:  # its answer would be taken for the next file's
            self.close()
            raise
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        if child := self._child:
            self._child = None
            with contextlib.suppress(OSError), child:
                child.kill()

    def _start(self) -> subprocess.Popen:
        return subprocess.Popen(
            [sys.executable, "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )


sandbox = Sandbox()


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library may print
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(ValueError):  # it is lower already
            resource.setrlimit(resource.RLIMIT_DATA, (limits.PARSER_MEMORY,) * 2)
    while True:
        pickle.dump(_answer(*pickle.load(sys.stdin.buffer)), answers)
        answers.flush()


def _answer(reader: str, seconds: int, arguments: tuple) -> object:
    try:
        read = import_module(reader if "." in reader else f"{__package__}.{reader}").read
    except ImportError as error:
        return ImportError(str(error))
    faulthandler.dump_traceback_later(seconds, exit=True)  # it needs no GIL
    try:
        return read(*arguments)
    except Damaged as error:
        return error
    except Exception as error:
        return Damaged(f"damaged: {str(error)[:200] or type(error).__name__}")
    finally:
        faulthandler.cancel_dump_traceback_later()
