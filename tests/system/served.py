"""The child process of `test_child.py`."""

import time

from depute.system import child


def serve():
    child.serve(lambda error: ValueError(f"converted {type(error).__name__}"))


def sleep_in_stages(stages, seconds):
    for stage in stages:
        child.report_stage(stage)
        time.sleep(seconds)
