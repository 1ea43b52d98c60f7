"""A member's training in a cohort. `owner run` does this in a child process."""

import json
import sys
import time
from collections.abc import Callable, Generator, Iterator
from functools import partial
from hashlib import sha256
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from hashfed.cohort.masking import MaskError, Masks
from hashfed.cohort.messages import Refusal
from hashfed.errors import HashfedError, StorageError
from hashfed.learning.checkpoint import fit_key
from hashfed.learning.cohort.fitting import MemberSettings
from hashfed.learning.cohort.learner import CohortResult, TooLargeError, learn
from hashfed.learning.cohort.sums import Summation
from hashfed.learning.devices import resolve_device
from hashfed.learning.matrices import all_views
from hashfed.runtime.children import run_as_child
from hashfed.runtime.locks import locked
from hashfed.runtime.logs import Once, log
from hashfed.space.codespace import CodeSpace
from hashfed.space.labels import Labels
from hashfed.storage import write_atomically
from hashfed_client.cohort.files import Attempt, AttemptResult, CohortFiles, RefusalError
from hashfed_client.cohort.vetting import terms_of, unused_settings
from hashfed_client.folder import OwnerFolder
from hashfed_client.identity import read_identity
from hashfed_client.settings import read_config
from hashfed_client.training.installing import Reading, install
from hashfed_client.training.models import new_encoder

_BRISK_SECONDS, _IDLE_SECONDS = 0.01, 0.5
_RETRY_SECONDS = 5.0


def work(folder: OwnerFolder, attempt: Attempt) -> Iterator[int]:
    """Train as far as the stored totals allow, yielding the step whenever its total has yet to come.

    It always starts from the first total, so that is all it takes to resume.
    """
    files = CohortFiles(folder.state).of(attempt)
    try:
        yield from _Job(folder, attempt).run()
        outcome = AttemptResult()
    except HashfedError as error:
        # A full disk or a slip in owner.yaml can be mended, so those are raised and the attempt stays open.
        read_config(folder)
        if isinstance(error, StorageError) and files.path.exists():
            raise
        refusal: Refusal = "size" if isinstance(error, TooLargeError) else "error"
        outcome = AttemptResult(
            refusal=error.refusal if isinstance(error, RefusalError) else refusal, error=str(error)
        )
    except Exception as error:
        if files.key.exists():
            log.exception("Training in cohort %s failed.", attempt.cohort)
        outcome = AttemptResult(refusal="error", error=f"{error!r}; the owner's log has the details.")
    # The folder is gone where a new attempt has taken this one's place.
    if files.path.exists():
        files.end(outcome)


class _Job:
    def __init__(self, folder: OwnerFolder, attempt: Attempt) -> None:
        self._folder, self._attempt, self._store = folder, attempt, CohortFiles(folder.state)
        self._files, self._name = self._store.of(attempt), read_identity(folder).name
        if (config := read_config(folder).cohort) is None:
            raise HashfedError(f"{folder.config_file} no longer names a cohort.")
        self._config = config
        offers = {name: signed.read() for name, signed in attempt.offers.items()}
        self._terms = offers[self._name].terms
        self._masks = Masks(
            self._name,
            X25519PrivateKey.from_private_bytes(self._files.key.read_bytes()),
            {name: bytes.fromhex(offer.key) for name, offer in offers.items()},
            sha256(json.dumps([attempt.offers[name].offer for name in attempt.members]).encode()).digest(),
        )
        self._space, self._step = CodeSpace.load(self._files.space), 0

    def run(self) -> Iterator[int]:
        reading, labels = self._read()
        seals = {name: seal.hex() for name, seal in self._masks.seals().items()}
        write_atomically(self._files.seals, json.dumps(seals).encode())
        # The first round is empty. Its total shows that all have the same list and keys, and are ready.
        yield from self._exchange(bytes)
        self._store.remember(self._attempt)
        setting = MemberSettings(
            space=self._space,
            sums=Summation(self._attempt.members.index(self._name), len(self._attempt.members)),
            device=resolve_device(read_config(self._folder).device),
            **self._terms.model_dump(include={"rounds", "width", "seed"}),
        )
        learning = learn(reading.material.rows.features, labels, setting, self._config.max_megabytes * 1e6)
        try:
            share = next(learning)
            while True:
                share = learning.send((yield from self._exchange(share)))
        except StopIteration as end:
            learned: CohortResult = end.value
        own_score = learned.score_alone(partial(new_encoder, self._folder))
        encoder = learned.encoder(self._attempt.cohort, self._attempt.members, own_score)
        encoder.report.warnings.extend(unused_settings(read_config(self._folder)))
        with locked(self._folder.train_lock):
            install(self._folder, encoder, self._read()[0])

    def _read(self) -> tuple[Reading, Labels]:
        """The owner's data, and its labels in the classes that the attempt began with."""
        try:
            reading = Reading.of(self._folder)
        except HashfedError as error:
            raise RefusalError("data", str(error)) from error
        rows, terms = reading.material.rows, self._terms
        labels = np.asarray(rows.labels)[:, : len(self._space.classes)]
        found = terms_of(self._config, terms.space, rows.widths, rows.extractors)
        digest = fit_key(list(rows.features), [labels, *all_views(rows.features)]).encode()
        if not self._files.data_digest.exists():
            write_atomically(self._files.data_digest, digest)
        if (found.widths, found.meaning) != (terms.widths, terms.meaning):
            raise RefusalError(
                "data",
                "The views have changed since this owner's encoder was trained. Run "
                "`hashfed owner retrain --alone`, then have the cohort started again.",
            )
        if digest != self._files.data_digest.read_bytes():
            raise RefusalError("data", "The training rows changed during the attempt. Have it started again.")
        return reading, labels

    def _exchange(self, share: Callable[[], bytes]) -> Generator[int, None, bytes]:
        step, files = self._step, self._files
        with locked(files.path / ".lock"):
            # In this order, since the node stores a total before it removes the message.
            if not files.message(step).exists() and not files.total(step).exists():
                write_atomically(files.message(step), self._masks.mask(step, share()), private=True)
        while not files.total(step).exists():
            if not files.key.exists():
                raise HashfedError("The attempt has ended.")
            yield step
        if step == 0:
            self._attempt = self._store.current() or self._attempt
        self._step += 1
        try:
            return self._masks.unmask(step, files.total(step).read_bytes(), bytes.fromhex(self._attempt.seal))
        except MaskError as error:
            raise RefusalError(
                "total", f"The total of round {step + 1} is refused: {error}. Tell the coordinator."
            ) from error


def _main(folder: OwnerFolder) -> None:
    trouble = Once()
    while attempt := CohortFiles(folder.state).current():
        try:
            last, since = -1, 0.0
            for step in work(folder, attempt):
                if step != last:
                    last, since = step, time.monotonic()
                time.sleep(min(_BRISK_SECONDS + (time.monotonic() - since) / 50, _IDLE_SECONDS))
            return
        except HashfedError as error:
            trouble.warn(f"{error} Cohort {attempt.cohort} waits for that.")
            time.sleep(_RETRY_SECONDS)


if __name__ == "__main__":
    run_as_child(lambda: _main(OwnerFolder(Path(sys.argv[1]))))
