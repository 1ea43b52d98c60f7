"""Making an encoder the owner's, and coding every item again, at one stroke."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

from hashfed.errors import HashfedError
from hashfed.items import Item
from hashfed.learning.report import NAMES, TrainingReport
from hashfed.runtime.locks import locked
from hashfed.space.codespace import CodeSpace
from hashfed_client.detail.details import Details
from hashfed_client.detail.fitting import DetailFitter
from hashfed_client.detail.refreshing import examples_in, report_details
from hashfed_client.detail.sources import check_codable, detail_sources
from hashfed_client.folder import OwnerFolder
from hashfed_client.labelling.lessons import report_disagreements, settled_labels
from hashfed_client.settings import read_config
from hashfed_client.store.collection import Collection
from hashfed_client.store.records import Trained
from hashfed_client.store.soundness import file_digest
from hashfed_client.store.space import read_space
from hashfed_client.training.additions import reencoded_additions
from hashfed_client.training.coding import CHUNK_ROWS, Coder, chunks, items_in, relabelled
from hashfed_client.training.familiarity import sample_file, save_sample
from hashfed_client.training.inputs import Material, inputs_digest
from hashfed_client.training.progress import Progress, Watcher, unwatched
from hashfed_client.training.spooling import spooled

if TYPE_CHECKING:
    from hashfed.learning.encoder import Encoder


class AddedMeanwhileError(HashfedError):
    """Items were added under extractors that the new encoder lacks. Training again keeps those."""


@dataclass(frozen=True)
class Reading:
    """The owner's files, as one training reads them."""

    digest: str
    material: Material
    fitter: DetailFitter | None
    keeps_extractors: bool

    @classmethod
    def of(cls, folder: OwnerFolder, watch: Watcher = unwatched) -> "Reading":
        space, collection = read_space(folder), Collection(folder)
        # Added items are kept as features, which mean something only under the extractors that made them.
        old = collection.trained()
        extractors = old.extractors if old and old.file and collection.batch_ids() else None
        material = Material.read(folder, space.class_list, extractors)
        if fitter := DetailFitter.load(folder, space):
            material = material.filled(fitter.embedder, watch)
        return cls(inputs_digest(folder), material, fitter, extractors is not None)


def install(
    folder: OwnerFolder,
    encoder: "Encoder | None",
    reading: Reading,
    watch: Watcher = unwatched,
    *,
    restore: bool = False,
) -> None:
    """Without an encoder, the detail model alone gives the classes.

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
            raise AddedMeanwhileError(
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
            parts, added = list(parts), fitter.embedder.for_added(added, sources)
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
        stored = details.stored if details else None
        collection.swap(trained, items, coder.coded(added), restore=restore, details=stored, labels=given)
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
