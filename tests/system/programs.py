"""Child processes for the tests here. Each is `serve`, told what to do by a line of Python."""

import ctypes
import mmap
import os
import signal
import subprocess
import sys
import threading
import time

from depute.system.process import Process, become_child

MOST_BYTES = 256 << 20


def serve():
    requests, answers = become_child(MOST_BYTES)
    for line in requests:
        answers.write(f"{eval(line)}\n".encode())
        answers.flush()


def start():
    return Process(__name__)


def send(process, expression):
    process.stdin.write(expression.encode() + b"\n")
    process.stdin.flush()


def ask(process, expression):
    send(process, expression)
    return process.stdout.readline().decode().strip()


def start_a_sleeper(port):
    """It holds a connection to the test, which so sees when it ends."""
    program = f"import socket; socket.create_connection(('127.0.0.1', {port})).recv(1)"
    return subprocess.Popen([sys.executable, "-S", "-c", program]).pid


def crash():
    """On a thread that is not Python's, since on Windows ctypes catches faults in its calls."""
    if sys.platform != "win32":
        ctypes.string_at(1)
    data = ctypes.c_char.from_buffer(mmap.mmap(-1, 1))
    ctypes.windll.kernel32.CreateThread(None, 0, ctypes.byref(data), None, 0, None)
    time.sleep(60)


def at_a_terminal(*arguments):
    """Runs Python where `press_ctrl_c` reaches it and its children, and nothing else."""
    flags = getattr(subprocess, "CREATE_NO_WINDOW", 0)
    command, output = [sys.executable, *map(str, arguments)], subprocess.PIPE
    return subprocess.run(
        command, stdout=output, text=True, timeout=300, start_new_session=True, creationflags=flags
    )


def press_ctrl_c(when):
    """As soon as `when()` is true."""
    # A background job starts with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)

    def press():
        while not when():
            time.sleep(0.05)
        time.sleep(0.3)
        os.kill(0, getattr(signal, "CTRL_C_EVENT", signal.SIGINT))

    threading.Thread(target=press, daemon=True).start()
