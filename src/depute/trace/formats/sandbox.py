"""Runs the readers in a second process, so that no file can crash, hang or exhaust this one."""

import atexit
import contextlib
import faulthandler
import pickle
import subprocess
from functools import partial
from importlib import import_module
from typing import Any

from depute.system.process import Process, become_child, interruptible
from depute.trace import limits

_OUT_OF_TIME = 1  # faulthandler's exit status


class Damaged(Exception):
    """The file cannot be read. The message says why, and does not name it."""


class Sandbox:
    def __init__(self) -> None:
        self._child: Process | None = None
        atexit.register(self.close)

    def read(self, reader: str, size: int, *arguments: object) -> Any:
        """Calls `read` in the module of that name. The file's size sets the time that it gets."""
        seconds = limits.PARSER_SECONDS + size // limits.PARSER_BYTES_A_SECOND
        child = self._child = self._child or Process(__name__, is_bare=True)
        try:
            pickle.dump((reader, seconds, arguments), child.stdin)
            child.stdin.flush()
            answer = interruptible(partial(pickle.load, child.stdout))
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


sandbox = Sandbox()


def serve() -> None:
    requests, answers = become_child(limits.PARSER_MEMORY)
    while True:
        pickle.dump(_answer(*pickle.load(requests)), answers)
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
