"""Runs a call in a forked process that may take only a little more memory."""

import os
import resource
import subprocess

HEADROOM = 200 * 2**20


def outcome(call):
    """The call's exception as "Type: text", or else what it returned."""
    reading, writing = os.pipe()
    size = int(subprocess.check_output(["ps", "-o", "vsz=", "-p", str(os.getpid())])) * 1024
    if (child := os.fork()) == 0:
        try:
            resource.setrlimit(resource.RLIMIT_AS, (size + HEADROOM, size + HEADROOM))
            try:
                words = repr(call())
            except Exception as error:
                words = f"{type(error).__name__}: {error}"
            os.write(writing, words[:2000].encode(errors="replace"))
        finally:
            os._exit(0)  # the database connection is the parent's, and must stay open
    os.close(writing)
    with open(reading, errors="replace") as pipe:
        words = pipe.read()
    assert os.waitpid(child, 0)[1] == 0, "The process died."
    return words
