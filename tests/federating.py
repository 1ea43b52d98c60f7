"""Data and helpers for tests that run a real federation."""

import io
import os
import subprocess
import sys
import threading
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from unittest.mock import patch

import numpy as np
import psutil

from hashfed import cli
from hashfed.items import Item
from hashfed.runtime.logs import log
from hashfed_client import running
from hashfed_client.store.collection import Collection
from hashfed_client.store.space import receive_space
from hashfed_client.training.job import train
from hashfed_sim.local import wait_for

CLASSES = ["bird", "boat", "car", "dog"]
BRIEF = {"epochs": 8, "batch_size": 64, "learning_rate": 0.01}
"""Training that learns a hundred rows as well as the default does, in a quarter of the steps."""


def _checked(done, ok):
    assert "Traceback" not in done.stderr, done.stderr
    assert (done.returncode == 0) == ok, done.stdout + done.stderr
    return done


def hashfed(*arguments, ok=True, cwd=".", input=""):
    """Run the command in this process, which saves the seconds that a new one spends on imports."""
    command, output, errors, status = ["hashfed", *map(str, arguments)], io.StringIO(), io.StringIO(), 0
    with (
        chdir(cwd),
        redirect_stdout(output),
        redirect_stderr(errors),
        patch.multiple(sys, argv=command, stdin=io.StringIO(input)),
        patch.multiple(log, handlers=[], propagate=True),
        patch.dict(os.environ),
        patch("signal.signal"),
    ):
        try:
            cli.main()
        except SystemExit as end:
            status = end.code or 0
    if isinstance(status, str):
        print(status, file=errors)
        status = 1
    return _checked(subprocess.CompletedProcess(command, status, output.getvalue(), errors.getvalue()), ok)


def hashfed_process(*arguments, ok=True, **options):
    """Run the command in a process of its own, where that is the point."""
    command = [sys.executable, "-m", "hashfed", *map(str, arguments)]
    return _checked(subprocess.run(command, capture_output=True, text=True, timeout=300, **options), ok)


def blobs(width, rows, seed=0):
    """Easy features and their class names. Rows of one width come from one distribution."""
    centres = 4 * np.random.default_rng(width).normal(size=(len(CLASSES), width))
    numbers = np.arange(rows) % len(CLASSES)
    features = centres[numbers] + np.random.default_rng(seed).normal(size=(rows, width))
    return features.astype(np.float32), [CLASSES[number] for number in numbers]


def owner_files(folder, modality, width, rows=120):
    """Write an owner's data, whose ids start with the class, and return its settings."""
    features, labels = blobs(width, rows)
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "features.npy", features)
    lines = [f"{label}-{row},{label},{1990 + row % 3}" for row, label in enumerate(labels)]
    (folder / "rows.csv").write_text("\n".join(["id,class,year", *lines]))
    block = {"features": {modality: "features.npy"}, "labels": "rows.csv:class", "ids": "rows.csv:id"}
    return {"train": block | {"fields": {"year": "rows.csv:year"}}}


def admit_trained(federation, name, modality, width, **settings):
    """Admit an owner of `owner_files` and train it in this process, so that `running_here` can run it."""
    config = owner_files(federation.root / name, modality, width) | {"training": BRIEF}
    folder = federation.admit(name, config | settings)
    receive_space(folder, federation.coordinator.roster.space())
    train(folder)
    return folder


def put_codes(folder, space, count, seed=0, modality="image", prefix=""):
    """Give an owner items without training it. Many share a code, as trained ones do."""
    rng = np.random.default_rng(seed)
    kinds = space.encode(rng.dirichlet(np.full(len(space.classes), 0.4), 40))
    entries = [
        Item(
            modality,
            f"{prefix}{row}",
            code.tobytes(),
            len(space.classes),
            {"year": str(row % 3)},
        )
        for row, code in enumerate(kinds[rng.integers(len(kinds), size=count)])
    ]
    Collection(folder).add([(None, entries)])
    return entries


@contextmanager
def running_here(*folders):
    """Run owners that need no training in threads of this process, which starts them far sooner."""
    stops = [threading.Event() for _ in folders]
    threads = [threading.Thread(target=running.run, args=pair) for pair in zip(folders, stops, strict=True)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        for stop in stops:
            stop.set()
        for thread in threads:
            thread.join()


def family(party):
    return [process := psutil.Process(party.pid), *process.children(recursive=True)]


def gone(processes):
    def is_gone(process):
        with suppress(psutil.NoSuchProcess):
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        return True

    return all(map(is_gone, processes))


def assert_stops(party, how):
    """The signal ends the party, and all that it started, within five seconds."""
    processes = family(party)
    party.ask_to_stop(how)
    try:
        wait_for(lambda: gone(processes), "it and its children to stop", {}, 5)
    finally:
        party.stop()
