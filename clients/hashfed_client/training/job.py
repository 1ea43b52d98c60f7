"""Training an owner's encoder and coding its items. `owner run` does this in a child process."""

import secrets
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from hashfed.errors import HashfedError
from hashfed.items import Item
from hashfed.learning.report import NAMES, TrainingReport
from hashfed.runtime.children import run_as_child
from hashfed.runtime.locks import locked, only_instance
from hashfed.runtime.logs import log
from hashfed.space.codespace import CodeSpace
from hashfed_client.detail.details import Details
from hashfed_client.detail.fitting import DetailFitter, vectors_digest
from hashfed_client.detail.refreshing import details_are_stale, examples_in, refresh_details, report_details
from hashfed_client.detail.sources import check_codable, detail_sources
from hashfed_client.folder import OwnerFolder
from hashfed_client.labelling.lessons import lessons, report_disagreements, settled_labels
from hashfed_client.settings import read_config
from hashfed_client.store.collection import Collection
from hashfed_client.store.records import Trained
from hashfed_client.store.soundness import file_digest
from hashfed_client.store.space import read_space
from hashfed_client.training.additions import reencoded_additions
from hashfed_client.training.coding import CHUNK_ROWS, Coder, chunks, items_in, relabelled
from hashfed_client.training.familiarity import sample_file, save_sample
from hashfed_client.training.inputs import Material, inputs_digest
from hashfed_client.training.models import OwnerModels, new_encoder
from hashfed_client.training.progress import Progress, write_progress
from hashfed_client.training.spooling import spooled

if TYPE_CHECKING:
    from hashfed.learning.encoder import Encoder

Watcher = Callable[[Progress], None]

_REPORT_SECONDS = 0.3


class _AddedMeanwhileError(HashfedError):
    pass


@dataclass(frozen=True)
class Reading:
    """The owner's files, as one training reads them."""

    digest: str
    material: Material
    fitter: DetailFitter | None
    keeps_extractors: bool

    @classmethod
    def of(cls, folder: OwnerFolder, watch: Watcher = lambda _: None) -> "Reading":
        space, collection = read_space(folder), Collection(folder)
        # Added items are kept as features, which mean something only under the extractors that made them.
        old = collection.trained()
        extractors = old.extractors if old and old.file and collection.batch_ids() else None
        material, fitter = (
            Material.read(folder, space.class_list, extractors),
            DetailFitter.load(folder, space),
        )
        if fitter:
            material = material.filled(
                fitter.embedder, lambda done: watch(Progress(stage="embedding", fraction=done))
            )
        return cls(inputs_digest(folder), material, fitter, extractors is not None)


def _unwatched(_: Progress) -> None:
    return None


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


def do_what_is_due(folder: OwnerFolder, watch: Watcher = _unwatched) -> None:
    if needs_training(folder, Collection(folder)):
        train(folder, watch)
        return
    # A retraining in another process does this work too.
    with locked(folder.train_lock):
        if details_are_stale(folder, Collection(folder)):
            refresh_details(folder, lambda done: watch(Progress(stage="embedding", fraction=done)))


def train(
    folder: OwnerFolder, watch: Watcher = _unwatched, *, restore: bool = False, alone: bool = False
) -> None:
    """The old encoder and codes stay in use until the very end, and remain after a failure.

    A cohort's encoder cannot be made again here, so it stays and codes the items anew, unless `alone`.
    """
    with only_instance(folder.train_lock, f"The owner in {folder.path} is training already. Wait for it."):
        try:
            _train(folder, watch, restore, alone)
        except _AddedMeanwhileError:
            log.info(
                "Items were added meanwhile, so training starts again with the extractors that read them."
            )
            _train(folder, watch, restore, alone)


def _train(folder: OwnerFolder, watch: Watcher, restore: bool, alone: bool) -> None:
    watch(Progress(stage="reading"))
    config, collection = read_config(folder), Collection(folder)
    if config.detail and not config.has_items:
        refresh_details(folder)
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
    name, alone = (
        old.report["cohort"]["name"],
        "`hashfed owner retrain --alone` gives it up for one of your own",
    )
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


def install(
    folder: OwnerFolder,
    encoder: "Encoder | None",
    reading: Reading,
    watch: Watcher = _unwatched,
    *,
    restore: bool = False,
) -> None:
    """Make `encoder` the owner's, or none, and code every item again, at one stroke.

    The encoder does its work first, while items can still be changed, and then only on those that were.
    """
    config, collection = read_config(folder), Collection(folder)
    material, fitter = reading.material, reading.fitter
    model = fitter.embedder.model.fingerprint if fitter else None
    check_codable(config, material.items, encoder is not None, fitter.embedder if fitter else None)

    def from_files() -> Iterator[list[Item]]:
        for number, chunk in enumerate(chunks(material.items)):
            watch(Progress(stage="coding", fraction=number * CHUNK_ROWS / len(material.items)))
            yield list(items_in(config, chunk, encoder, model))

    with ExitStack() as stack:
        encoded = stack.enter_context(spooled(from_files(), folder.state))
        last = collection.head().last
        reencoded = reencoded_additions(config, collection, encoder)
        stack.enter_context(locked(folder.edit_lock))
        space, old, before = read_space(folder), collection.trained(), collection.given_labels()
        trained, given = _trained(encoder, reading, space), settled_labels(collection, material, space)
        if not reading.keeps_extractors and _changes_extractors(old, trained) and collection.batch_ids():
            raise _AddedMeanwhileError(
                "Items were added during training, and the new extractors cannot read their features, so "
                "nothing has changed. Train again, which then keeps the extractors."
            )
        for item in collection.added(last):
            reencoded.pop(item.key, None)
        reencoded |= reencoded_additions(config, collection, encoder, last)

        def labelled(items: Iterable[Item]) -> list[Item]:
            return [relabelled(item, given[item.key].label) if item.key in given else item for item in items]

        parts: Iterable[list[Item]] = map(labelled, encoded)
        added, details = labelled(reencoded.get(item.key, item) for item in collection.added()), None
        if fitter and model:
            known = collection.detail_record()
            sources = (known.modalities if known else {}) | detail_sources(
                config, (material.rows, material.items), trained.widths
            )
            parts, added = (
                list(parts),
                fitter.embedder.for_added(added, {name: s.kind for name, s in sources.items()}),
            )
            gone = {item.key for item in added} if restore else collection.edited_keys()
            withdrawn = collection.head().withdrawn and not restore
            live = [item for part in parts for item in part if item.key not in gone and not withdrawn] + added
            examples = examples_in(config, material, model, live, given)
            details = fitter.fit(live, examples, sources, trained, compare=True)
            trained = _noting_names(trained, details, [*live, *examples])
        if encoder:
            encoder.save(folder.state / trained.file)
            trained = trained.model_copy(update={"digest": file_digest(folder.state / trained.file)})
            save_sample(sample_file(folder.state / trained.file), material.rows.features)
        coder = Coder(space, details)
        items = chain.from_iterable(stack.enter_context(spooled(map(coder.coded, parts), folder.state)))
        collection.swap(
            trained,
            items,
            coder.coded(added),
            restore=restore,
            details=details.stored if details else None,
            labels=given,
        )
        # The encoder before stays, since another process may be about to load it.
        kept = {name.partition(".")[0] for name in (trained.file, old.file if old else "")}
        for file in folder.state.glob("encoder-*.safetensors"):
            if file.name.partition(".")[0] not in kept:
                file.unlink()
    report_disagreements(before, given)
    if fitter:
        report_details(fitter, live)


def _changes_extractors(old: Trained | None, new: Trained) -> bool:
    stored = Trained.model_validate_json(new.model_dump_json())
    return bool(old and old.file and new.file and old.extractors != stored.extractors)


def _trained(encoder: "Encoder | None", reading: Reading, space: CodeSpace) -> Trained:
    if encoder is None:
        report = TrainingReport(model=NAMES, epochs=0, score=None, chance=None).as_dict()
        return Trained(
            file="", space=space.fingerprint, inputs=reading.digest, widths={}, extractors={}, report=report
        )
    return Trained(
        file=f"encoder-{secrets.token_hex(4)}.safetensors",
        space=encoder.space.fingerprint,
        inputs=reading.digest,
        widths=encoder.widths,
        extractors=reading.material.rows.extractors,
        report=encoder.report.as_dict(),
        classes=tuple(encoder.trained_classes.tolist()),
    )


def _noting_names(trained: Trained, details: Details, rows: list[Item]) -> Trained:
    """The report says where the classes' names code the items."""
    report = dict(trained.report)
    if not trained.file:
        labelled = sum(bool(item.label) for item in rows)
        report |= {"rows": labelled, "unlabelled": len(rows) - labelled}
    elif replaced := [name for name, known in details.record.modalities.items() if known.by_names]:
        note = (
            f"The class codes of {' and '.join(replaced)} come from the detail model, by the classes' names "
            "and the labels. The encoder codes them only where it does clearly better on validation rows."
        )
        report["warnings"] = [note, *report["warnings"]]
    return trained.model_copy(update={"report": report})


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
