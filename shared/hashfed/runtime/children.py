"""Child processes that never outlive their parent, however it ends."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import IO

import psutil

from hashfed.errors import HashfedError
from hashfed.runtime.logs import start_logging


class Child:
    """A Python module in a process of its own. The module calls `run_as_child`."""

    def __init__(
        self,
        module: str,
        arguments: Sequence[str],
        env: Mapping[str, str] = {},
        output: IO[bytes] | None = None,
        errors: IO[bytes] | None = None,
        descriptors: Sequence[int] = (),
    ) -> None:
        self._process = subprocess.Popen(
            # -P keeps files in the current folder from standing in for installed modules.
            [sys.executable, "-P", "-m", module, *arguments],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=errors or output,
            pass_fds=descriptors,
            env={**os.environ, **env},
            # Ctrl-C reaches only the parent, which then stops its children in order.
            start_new_session=True,
        )
        self._descendants: set[psutil.Process] = set()

    @property
    def pid(self) -> int:
        return self._process.pid

    def poll(self) -> int | None:
        """The exit status, once there is one."""
        return self._process.poll()

    def descendant(self, words: str) -> psutil.Process | None:
        """The process under this one whose command line holds `words`, if there is one just now."""
        for process in self._look_for_descendants():
            with suppress(psutil.Error):
                if words in " ".join(process.cmdline()):
                    return process
        return None

    def stop(self, grace: float = 0) -> None:
        """Kill it and all that it started, after `grace` seconds in which it may end on SIGTERM."""
        self._look_for_descendants()
        if grace:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(grace)
        self._process.kill()
        _kill(self._descendants)
        self._process.communicate()

    def _look_for_descendants(self) -> list[psutil.Process]:
        """They are remembered, because once the child is dead nothing leads to its orphans."""
        if self.poll() is None:
            with suppress(psutil.Error):
                found = psutil.Process(self.pid).children(recursive=True)
                self._descendants.update(found)
                return found
        return []


def _kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def _follow_parent() -> None:
    # The parent holds the other end of standard input, so the read returns when the parent is gone.
    os.read(sys.stdin.fileno(), 1)
    _kill(psutil.Process().children(recursive=True))
    os._exit(1)


def run_as_child(main: Callable[[], object]) -> None:
    threading.Thread(target=_follow_parent, daemon=True).start()
    log = start_logging()
    try:
        main()
    except HashfedError as error:
        log.error("%s", error)
        sys.exit(1)
