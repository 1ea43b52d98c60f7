"""`owner check`: reads the data as training would, and says what would leave. It opens no connection."""

from collections.abc import Iterator

from hashfed.config.owner import OwnerConfig
from hashfed.data.rows import LoadedBlock
from hashfed.space.codespace import CodeSpace
from hashfed.space.labels import ClassList
from hashfed.tables import Table
from hashfed_client.cohort.vetting import unused_settings
from hashfed_client.detail.fitting import DetailFitter
from hashfed_client.detail.sources import check_codable
from hashfed_client.folder import OwnerFolder
from hashfed_client.identity import MEMBERSHIP_FILE, read_identity
from hashfed_client.settings import data_root, read_config
from hashfed_client.store.space import received_space
from hashfed_client.training.class_report import class_report
from hashfed_client.training.coding import fields_at, listed
from hashfed_client.training.data_report import data_report
from hashfed_client.training.inputs import Material
from hashfed_client.training.models import encoder_for
from hashfed_client.training.progress import progress_bar

_NOTE = (
    "Features, files, model weights and error messages never leave. A code reveals its item's likely "
    "classes, and an item coded from its labels reveals those labels. Any hit's code counts as "
    "disclosed. `hashfed owner ledger` lists what did leave."
)
_DETAIL_NOTE = (
    " A detail code reveals far more than a class code: roughly what its item shows or says, to anybody "
    "who has the model. So does a content query. With `codes: hold`, the coordinator sees only the detail "
    "codes of hits."
)


def _known_classes(folder: OwnerFolder) -> ClassList | None:
    if space := received_space(folder):
        return space.class_list
    if (folder.state / MEMBERSHIP_FILE).exists():
        membership = read_identity(folder).membership
        return ClassList(tuple(membership.classes), membership.numbered)
    return None


def _searchers(config: OwnerConfig) -> str:
    policy = config.policy
    who = "every admitted owner" if policy.allow is None else ", ".join(policy.allow) or "nobody"
    limits = [
        f"except {', '.join(policy.deny)}" if policy.deny else "",
        f"at most {policy.max_k} hits a query" if policy.max_k else "",
        f"at most {policy.queries_per_minute} queries a minute each" if policy.queries_per_minute else "",
    ]
    return "; ".join(filter(None, [who, *limits]))


def _item_lines(config: OwnerConfig, items: LoadedBlock, by_label: bool) -> Iterator[tuple[str, str, str]]:
    for modality, parts, numbers in listed(config, items):
        if not len(numbers):
            continue
        if by_label and items.labels is None:
            how = "coded from their labels"
        else:
            labelled = items.labels[numbers].any(axis=1).sum() if by_label and items.labels is not None else 0
            coder = "the encoder" if config.trains_encoder else "the classes' names"
            how = f"{labelled:,} coded from labels and {len(numbers) - labelled:,} by {coder}"
        fields = f" and the fields {', '.join(items.fields)}" if items.fields else ""
        example = " ".join(
            [repr(items.ids[numbers[0]]), *(f"{k}={v!r}" for k, v in fields_at(items, numbers[0]).items())]
        )
        what = f"Ids, codes{fields} of {len(numbers):,} {modality} items, {how}; the first is {example}"
        publishes = config.codes == "publish"
        if config.detail and any(part in items.vectors for part in parts):
            when = "all, after training" if publishes else "only the hits of each search by content"
            yield f"Detail codes of the {modality} items, and their average vectors", "coordinator", when
        if publishes:
            yield what, "coordinator", "all, after training"
        else:
            yield what, "coordinator and the asker", "only the hits of each search"


def check(folder: OwnerFolder, classes: ClassList | None = None) -> list[Table]:
    config, classes = read_config(folder), classes or _known_classes(folder)
    leaving = Table("What would leave this machine:", ["What", "To", "When"], note=_NOTE)
    leaving.add(
        "Name, public key, modality names, row and item counts, progress, validation score",
        "coordinator",
        "always",
    )
    tables = [leaving]
    space = received_space(folder) or CodeSpace.build(classes or 2)
    fitter = DetailFitter.load(folder, space, with_names=classes is not None)
    if config.has_items:
        material = Material.read(folder, classes)
        if fitter:
            with progress_bar() as show:
                material = material.filled(fitter.embedder, show)
        check_codable(config, material.items, config.trains_encoder, fitter.embedder if fitter else None)
        if config.trains_encoder:
            # Making an encoder checks the recipe and the device.
            encoder_for(config, data_root(folder), space)
        blocks = {"train": material.rows, "items": material.items}
        tables[:0] = data_report({key: rows for key, rows in blocks.items() if getattr(config, key)}, classes)
        if fitter and fitter.prompts and material.items.vectors:
            tables.insert(-1, class_report(config, material, fitter))
        by_label = (
            config.items.index_by == "labels" if config.items else bool(config.train and config.train.labels)
        )
        leaving.rows.extend(_item_lines(config, material.items, by_label))
        if material.items.vectors and not fitter:
            leaving.note += " `vectors` are not used, since `detail` is not set."
    if fitter:
        leaving.note += _DETAIL_NOTE
    if config.codes == "publish":
        leaving.add("This owner's policy", "coordinator", "always")
    leaving.add("Hits, with their ids, codes and fields", _searchers(config), "when they search")
    if config.share:
        leaving.add(
            f"An item's {', '.join(config.share)}",
            "coordinator and the asker",
            "on demand, under the same policy",
        )
    if config.cohort:
        leaving.add(
            "Certificate, a signed one-time key, the views' widths, a digest of their column names or "
            "extractors, and the cohort's settings",
            f"coordinator and cohort {config.cohort.name}",
            "when the coordinator lists this owner",
        )
        leaving.add(
            "Masked sums over the labelled rows: class counts, each column's moments, gradients and "
            f"validation errors. The gradients come to at most {config.cohort.max_megabytes:g} MB",
            f"coordinator, which cannot read them; {config.cohort.min_members} or more members read the "
            "total",
            "while the cohort trains",
        )
        leaving.note = "\n".join([leaving.note, *(f"Warning: {text}" for text in unused_settings(config))])
    leaving.add("A query's code or weights", "coordinator and holding owners", "when this owner searches")
    if config.detail:
        leaving.add(
            "A content query: its vector under the detail model",
            "coordinator and holders of that model's codes",
            "when this owner searches by content",
        )
    return tables
