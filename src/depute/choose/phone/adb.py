"""One phone, through the `adb` command."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Any

from depute.errors import InputError

# For a quick command, and for copying a large model over a slow cable.
_SECONDS, _SECONDS_TO_COPY = 30, 1800
_ADVICE = {
    "unauthorized": "unlock it, and allow USB debugging from this computer",
    "offline": "plug it in again",
    "no permissions": "give your user access to the USB device, with a udev rule",
}


class Disconnected(InputError):
    """The phone went away."""


class Adb:
    def __init__(self, serial: str | None) -> None:
        sdk = os.path.join(os.environ.get("ANDROID_HOME", os.devnull), "platform-tools")
        if not (program := shutil.which("adb") or shutil.which("adb", path=sdk)):
            raise InputError("adb is not on the PATH: install Android's platform tools")
        self._program = program
        self.serial = _chosen(self._states(), serial or os.environ.get("ANDROID_SERIAL"))

    def start(self, *words: object, **streams: Any) -> subprocess.Popen:
        """Starts a command on the phone. adb joins the words for a shell, so they are quoted."""
        command = self._program, "-s", self.serial, "shell", shlex.join(map(str, words))
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, **streams)

    def shell(self, *words: object) -> None:
        self._must(_SECONDS, "shell", shlex.join(map(str, words)))

    def read(self, script: str) -> str:
        """Returns what a fixed script prints. It may fail, as phones differ in what they allow."""
        return self._call(_SECONDS, "-s", self.serial, "shell", script)[1]

    def push(self, local: Path, remote: str) -> None:
        self._must(_SECONDS_TO_COPY, "push", str(local.resolve()), remote)

    def pull(self, remote: str, local: Path) -> bytes | None:
        local.unlink(missing_ok=True)
        self._call(_SECONDS_TO_COPY, "-s", self.serial, "pull", remote, str(local))
        return local.read_bytes() if local.is_file() else None

    def require_connected(self) -> None:
        if (state := self._states().get(self.serial, "disconnected")) != "device":
            raise Disconnected(f"the phone {self.serial} is {state} now: check its cable")

    def _must(self, seconds: float, *arguments: str) -> None:
        succeeded, said = self._call(seconds, "-s", self.serial, *arguments)
        if not succeeded:
            self.require_connected()
            raise InputError(f"adb {arguments[0]} failed: {last_line(said)}")

    def _states(self) -> dict[str, str]:
        succeeded, said = self._call(_SECONDS, "devices")
        if not succeeded:
            raise InputError(f"adb devices failed: {last_line(said)}")
        listing = said.partition("List of devices attached")[2]
        return dict(re.findall(r"^([^*\t\n][^\t\n]*)\t(no permissions|\w+)", listing, re.MULTILINE))

    def _call(self, seconds: float, *arguments: str) -> tuple[bool, str]:
        try:
            done = subprocess.run(
                [self._program, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                timeout=seconds,
            )
        except (subprocess.TimeoutExpired, OSError) as error:
            return False, str(error)
        return done.returncode == 0, done.stdout


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2][-300:]


def _chosen(states: dict[str, str], wanted: str | None) -> str:
    if not states:
        raise InputError("no phone is connected: plug one in, and turn on USB debugging")
    if wanted and wanted not in states:
        raise InputError(f"no phone has the serial {wanted!r}: there is {', '.join(states)}")
    if not wanted and len(states) > 1:
        raise InputError(f"more than one phone is connected: give --adb {' or '.join(states)}")
    serial = wanted or next(iter(states))
    if (state := states[serial]) != "device":
        raise InputError(f"the phone {serial} says {state!r}: {_ADVICE.get(state, 'boot Android')}")
    return serial
