"""Bringing detail codes up to date with the settings and the class list. The items and the encoder stay."""

from collections.abc import Mapping, Sequence

from hashfed.config.owner import OwnerConfig
from hashfed.items import Item
from hashfed.runtime.locks import locked
from hashfed.runtime.logs import log
from hashfed_client.detail.fitting import DetailFitter, settings_digest
from hashfed_client.detail.sources import detail_sources
from hashfed_client.folder import OwnerFolder
from hashfed_client.settings import read_config
from hashfed_client.store.collection import Collection
from hashfed_client.store.records import ItemKey
from hashfed_client.store.space import read_space
from hashfed_client.training.coding import Coder, items_with_vectors
from hashfed_client.training.inputs import Material
from hashfed_client.training.models import OwnerModels
from hashfed_client.training.progress import Watcher


def details_are_stale(folder: OwnerFolder, collection: Collection) -> bool:
    if not (config := read_config(folder)).detail:
        return False
    record = collection.detail_record()
    current = settings_digest(config), read_space(folder).fingerprint
    return record is None or (record.settings, record.space) != current


def examples_in(
    config: OwnerConfig,
    material: Material,
    model: str,
    items: Sequence[Item],
    given: Mapping[ItemKey, object],
) -> list[Item]:
    """The rows of `train` that only teach the classes, less those that are labelled as items."""
    if material.rows is material.items:
        return []
    spoken_for = {item.vector for item in items if item.label or item.key in given}
    return [row for row in items_with_vectors(config, material.rows, model) if row.vector not in spoken_for]


def refresh_details(folder: OwnerFolder, watch: Watcher) -> None:
    """No new item appears, whatever the files hold by now: only `retrain` does that."""
    config, space, collection = read_config(folder), read_space(folder), Collection(folder)
    if (fitter := DetailFitter.load(folder, space)) is None:
        return
    old, trained, model = collection.detail_record(), collection.trained(), fitter.embedder.model.fingerprint
    keeps_vectors = bool(old and (old.model, old.settings) == (model, settings_digest(config)))
    sources = dict(old.modalities) if old and old.model == model else {}
    material, vectors = None, dict[ItemKey, bytes]()
    if config.has_items and not (keeps_vectors and not (config.train and config.items)):
        material = Material.read(folder, space.class_list, {}).filled(fitter.embedder, watch)
        found = detail_sources(config, (material.rows, material.items), trained.widths if trained else ())
        sources = found | {
            name: known for name, known in sources.items() if name not in found or known.by_names
        }
        if not keeps_vectors:
            vectors = {item.key: item.vector for item in items_with_vectors(config, material.items, model)}
    if trained and not trained.classes and (encoder := OwnerModels(folder, collection).encoder()):
        trained = trained.model_copy(update={"classes": tuple(encoder.trained_classes.tolist())})
    with locked(folder.edit_lock):
        edited = collection.edited_keys()
        items = [
            item._replace(vector=vectors[item.key], model=model) if item.key in vectors else item
            for item in collection.items()
            if item.key not in edited
        ]
        items += fitter.embedder.for_added(collection.added(), sources)
        examples = examples_in(config, material, model, items, collection.given_labels()) if material else []
        details = fitter.fit(items, examples, sources, trained, compare=False)
        items = Coder(space, details).coded(items)
        collection.set_details(details.stored, items)
    report_details(fitter, items)


def report_details(fitter: DetailFitter, items: Sequence[Item]) -> None:
    model = fitter.embedder.model
    detailed, name = sum(item.model == model.fingerprint and bool(item.vector) for item in items), model.name
    log.info("%s of %s items have detail codes of %s.", f"{detailed:,}", f"{len(items):,}", name)
    if detailed < len(items):
        log.warning(
            "The other items match by class alone. They need pictures or texts that the model reads, or "
            "`vectors`; add again those that were added by hand."
        )
    if not fitter.prompts and items and not fitter.config.trains_encoder:
        log.warning(
            "The model cannot tell the classes by their names, so unlabelled items match by content alone. "
            "That needs a model with a text side, and names or `class_words` for the classes."
        )
