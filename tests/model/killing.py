"""Processes that are killed in the middle of their work on files."""

import io
import itertools
import os
import signal
import sys
import traceback

SYSTEM_CALLS = {"open", "mkdir", "rmdir", "chmod", "rename", "replace", "link", "symlink", "unlink", "remove"}
SYSTEM_CALLS |= {"write", "fsync", "truncate", "ftruncate", "sendfile"}
FILE_METHODS = {"write", "flush", "truncate", "close", "__exit__"}


def is_file_operation(function):
    if isinstance(function.__self__, io.BufferedWriter | io.FileIO):
        return function.__name__ in FILE_METHODS
    return function.__module__ in ("posix", "io", "_io") and function.__name__ in SYSTEM_CALLS


def before_each_file_operation(action):
    """Call `action` before this thread's calls into the system that can change a file, whichever code makes them."""

    def watch(frame, event, function):
        if event == "c_call" and is_file_operation(function):
            action()

    sys.setprofile(watch)


def was_killed(work, operation):
    """Run `work` in a child that gets SIGKILL before its file operation of that number. False if it ended first."""
    if child := os.fork():
        exit_code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert exit_code in (0, -signal.SIGKILL)
        return exit_code != 0
    try:
        numbers = itertools.count()
        before_each_file_operation(lambda: next(numbers) == operation and os.kill(os.getpid(), signal.SIGKILL))
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def after_each_kill(prepare, work):
    """Yield after `work` was killed at its first file operation, then at its second and so on, and after it ended."""
    for operation in itertools.count():
        prepare()
        killed = was_killed(work, operation)
        yield operation
        if not killed:
            return
