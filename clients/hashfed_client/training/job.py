"""Training an owner's encoder whenever that is due. `owner run` does this in a child process."""

import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hashfed.errors import HashfedError
from hashfed.runtime.children import run_as_child
from hashfed.runtime.locks import locked, only_instance
from hashfed.runtime.logs import log
from hashfed_client.detail.fitting import vectors_digest
from hashfed_client.detail.refreshing import details_are_stale, refresh_details
from hashfed_client.folder import OwnerFolder
from hashfed_client.labelling.lessons import lessons
from hashfed_client.settings import read_config
from hashfed_client.store.collection import Collection
from hashfed_client.store.records import Trained
from hashfed_client.store.space import read_space
from hashfed_client.training.inputs import Material, inputs_digest
from hashfed_client.training.installing import AddedMeanwhileError, Reading, install
from hashfed_client.training.models import OwnerModels, new_encoder
from hashfed_client.training.progress import Progress, Watcher, unwatched, write_progress

if TYPE_CHECKING:
    from hashfed.learning.encoder import Encoder

_REPORT_SECONDS = 0.3


def needs_training(folder: OwnerFolder, collection: Collection) -> bool:
    return read_config(folder).has_items and collection.trained() is None


def is_due(folder: OwnerFolder, collection: Collection) -> bool:
    return needs_training(folder, collection) or details_are_stale(folder, collection)


def changes_since_training(folder: OwnerFolder) -> str | None:
    """A sentence on what differs in the owner's files or settings, if anything does."""
    collection = Collection(folder)
    trained, record = collection.trained(), collection.detail_record()
    try:
        is_settled = record and not details_are_stale(folder, collection)
        if not trained or (
            trained.inputs == inputs_digest(folder)
            and not (is_settled and record and record.vectors != vectors_digest(folder))
        ):
            return None
    except HashfedError as error:
        return f"{error} The encoder and codes stay as they are."
    return (
        "The data or settings have changed since training. The encoder and codes stay as they are until "
        "you run `hashfed owner retrain`."
    )


def do_what_is_due(folder: OwnerFolder, watch: Watcher = unwatched) -> None:
    if needs_training(folder, Collection(folder)):
        train(folder, watch)
        return
    # A retraining in another process does this work too.
    with locked(folder.train_lock):
        if details_are_stale(folder, Collection(folder)):
            refresh_details(folder, watch)


def train(
    folder: OwnerFolder, watch: Watcher = unwatched, *, restore: bool = False, alone: bool = False
) -> None:
    """The old encoder and codes stay in use until the very end, and remain after a failure.

    A cohort's encoder cannot be made again here, so it stays and codes the items anew, unless `alone`.
    """
    with only_instance(folder.train_lock, f"The owner in {folder.path} is training already. Wait for it."):
        try:
            _train(folder, watch, restore, alone)
        except AddedMeanwhileError:
            log.info(
                "Items were added meanwhile, so training starts again with the extractors that read them."
            )
            _train(folder, watch, restore, alone)


def _train(folder: OwnerFolder, watch: Watcher, restore: bool, alone: bool) -> None:
    watch(Progress(stage="reading"))
    config, collection = read_config(folder), Collection(folder)
    if config.detail and not config.has_items:
        refresh_details(folder, unwatched)
        return
    reading, old, encoder = Reading.of(folder, watch), collection.trained(), None
    if old and old.report.get("cohort") and not alone:
        encoder = _cohorts_encoder(folder, old, reading.material)
    elif config.trains_encoder:
        features, labels = lessons(config, collection, reading.material, read_space(folder))
        if labels.any() or not config.detail:
            encoder = new_encoder(folder).fit(
                features,
                labels,
                progress=lambda done: watch(Progress(stage="training", fraction=done)),
                checkpoint=folder.state / "checkpoint.safetensors",
            )
    install(folder, encoder, reading, watch, restore=restore)


def _cohorts_encoder(folder: OwnerFolder, old: Trained, material: Material) -> "Encoder | None":
    name = old.report["cohort"]["name"]
    alone = "`hashfed owner retrain --alone` gives it up for one of your own"
    if material.rows.widths != old.widths:
        raise HashfedError(
            f"{folder.config_file}: train no longer has the views of cohort {name}'s encoder. "
            f"Put them back; or {alone}."
        )
    log.warning(
        "The encoder of cohort %s stays, and only codes the items again. It learns new rows when the "
        "coordinator starts the cohort again; %s.",
        name,
        alone,
    )
    return OwnerModels(folder, Collection(folder)).encoder()


def _main(folder: OwnerFolder, again: bool) -> None:
    """The parent learns of progress and of failure through the folder."""
    reported = 0.0

    def watch(progress: Progress) -> None:
        nonlocal reported
        if time.monotonic() - reported > _REPORT_SECONDS:
            write_progress(folder, progress)
            reported = time.monotonic()

    try:
        (train if again else do_what_is_due)(folder, watch)
    except HashfedError as error:
        with suppress(HashfedError):
            write_progress(folder, Progress(stage="failed", error=str(error)))
            sys.exit(1)
        raise


if __name__ == "__main__":
    run_as_child(lambda: _main(OwnerFolder(Path(sys.argv[1])), "--again" in sys.argv[2:]))
