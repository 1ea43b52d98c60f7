"""Data and helpers for tests that run a real federation."""

import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import numpy as np
import psutil

from hashfed.wire.changes import fields_text
from hashfed_client import running
from hashfed_client.store.collection import Entry
from hashfed_sim.local import wait_for

CLASSES = ["bird", "boat", "car", "dog"]


def hashfed(*arguments, ok=True, **options):
    """Run the command as a user would."""
    command = [sys.executable, "-m", "hashfed", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert (done.returncode == 0) == ok, done.stdout + done.stderr
    return done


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


def put_codes(folder, space, count, seed=0, modality="image", prefix=""):
    """Give an owner items without training it. Many share a code, as trained ones do."""
    rng = np.random.default_rng(seed)
    kinds = space.encode(rng.dirichlet(np.full(len(space.classes), 0.4), 40))
    entries = [
        Entry(
            modality,
            f"{prefix}{row}",
            code.tobytes(),
            len(space.classes),
            fields_text({"year": str(row % 3)}),
        )
        for row, code in enumerate(kinds[rng.integers(len(kinds), size=count)])
    ]
    folder.collection.add([(None, entries)])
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
