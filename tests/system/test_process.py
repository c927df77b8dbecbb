"""These hold on every system. `test_wine.py` runs them on Windows' Python too."""

import os
import socket
import sys

import pytest

from depute.system.process import Process, describe_exit
from tests.system import programs
from tests.system.programs import ask, at_a_terminal, send

pytestmark = pytest.mark.slow


@pytest.fixture
def child():
    with programs.start() as process:
        yield process
        process.kill()


@pytest.mark.parametrize("ending", ["it is killed", "it crashes"])
def test_what_it_started_ends_too(child, ending):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(120)
        assert ask(child, f"start_a_sleeper({server.getsockname()[1]})").isdigit()
        with server.accept()[0] as sleeper:
            if ending == "it crashes":
                send(child, "crash()")
                cause = describe_exit(child.wait(120))
                assert cause.startswith(("SIGSEGV (", "an access violation (0xC0000005)"))
            child.kill()
            sleeper.settimeout(60)
            with pytest.raises((ConnectionResetError, EOFError)):
                if not sleeper.recv(1):
                    raise EOFError


def test_what_it_prints_or_reads_is_no_part_of_the_conversation(child):
    assert ask(child, "print('noise', flush=True), os.write(1, b'noise'), sys.stdin.read()") == (
        "(None, 5, '')"
    )
    send(child, "os._exit(3)")
    assert describe_exit(child.wait(60)) == "exit status 3"


def test_ctrl_c_ends_the_call_and_spares_other_children():
    program = """if True:
        from depute.system.child import Child
        from tests.system.programs import *
        with start() as other:
            silent = Child("depute.trace.formats.sandbox", is_bare=True)
            print(silent.call(60, abs, -1), ask(other, "2"))
            press_ctrl_c(lambda: True)
            try:
                silent.call(600, time.sleep, 600)
            except KeyboardInterrupt:
                print(ask(other, "time.sleep(0.5) or 3"), silent.call(60, abs, -4))
                silent.close()
    """
    assert at_a_terminal("-c", program).stdout.split() == ["1", "2", "3", "4"]


def test_a_program_that_another_tool_froze_is_not_run_again(monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    with pytest.raises(RuntimeError, match="needs a second Python process"):
        Process(programs.__name__)


if sys.platform == "linux":  # Wine and macOS accept a limit on memory, and do not enforce it

    def test_its_memory_is_limited(child):
        assert ask(child, f"len(bytes({programs.MOST_BYTES // 8}))").isdigit()
        assert ask(child, f"len(bytes({programs.MOST_BYTES}))") == ""

    @pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
    def test_a_fork_of_the_parent_does_not_end_it(child):
        if not (fork := os.fork()):
            child.kill()
            os._exit(0)
        os.waitpid(fork, 0)
        assert ask(child, "1 + 1") == "2"
