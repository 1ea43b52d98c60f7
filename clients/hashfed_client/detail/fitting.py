"""Fitting an owner's quantizers, name classifiers and reference to its items."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hashfed.config.blocks import Block
from hashfed.config.owner import OwnerConfig
from hashfed.data.blocks import block_digest
from hashfed.detail.phrases import REFERENCE_PHRASES
from hashfed.detail.quantizer import Quantizer
from hashfed.detail.reference import Reference, covers_classes
from hashfed.errors import HashfedError
from hashfed.items import Item, stacked
from hashfed.learning.kernels.names import NameClassifier, fit_names
from hashfed.learning.validation import assess
from hashfed.runtime.logs import log
from hashfed.space.codespace import CodeSpace
from hashfed_client.detail.details import CLASSIFIER, REFERENCE, Details, detail_model
from hashfed_client.detail.vectors import Embedder, Vectors, vectors_of
from hashfed_client.folder import OwnerFolder
from hashfed_client.settings import data_root, read_config
from hashfed_client.store.records import QUANTIZER, DetailModality, DetailRecord, StoredDetails, Trained
from hashfed_client.training.coding import Coder, label_of, label_rows

_REFERENCE_ROWS = 512


def settings_digest(config: OwnerConfig) -> str:
    sources = [block.model_dump_json(include={"vectors"}) for block in (config.train, config.items) if block]
    settings = config.model_dump_json(include={"detail", "class_words"})
    return hashlib.sha256("".join([settings, *sources]).encode()).hexdigest()


def vectors_digest(folder: OwnerFolder) -> str:
    config = read_config(folder)
    blocks = [
        Block(vectors=block.vectors) for block in (config.train, config.items) if block and block.vectors
    ]
    return "".join(block_digest(block, data_root(folder), folder.cache) for block in blocks)


@dataclass(frozen=True)
class DetailFitter:
    """The detail model, and what its text side makes of the classes' names and the reference phrases."""

    config: OwnerConfig
    space: CodeSpace
    embedder: Embedder
    prompts: list[Vectors] | None
    phrases: Vectors | None
    vectors_digest: str

    @classmethod
    def load(cls, folder: OwnerFolder, space: CodeSpace, *, with_names: bool = True) -> "DetailFitter | None":
        """None where `detail` is not set."""
        if (model := detail_model(folder)) is None:
            return None
        embedder = Embedder(model, model.kinds, folder.cache, None)
        return cls.of(read_config(folder), space, embedder, vectors_digest(folder), with_names=with_names)

    @classmethod
    def of(
        cls,
        config: OwnerConfig,
        space: CodeSpace,
        embedder: Embedder,
        digest: str = "",
        *,
        with_names: bool = True,
    ) -> "DetailFitter":
        prompts, phrases = None, None
        for warning in embedder.model.warnings():
            log.warning("%s", warning)
        if "text" in embedder.embeds:
            try:
                phrases = embedder.embed(REFERENCE_PHRASES, "text")
                prompts = _prompts(embedder, config, space) if with_names else None
            except HashfedError as error:
                if not (config.trains_encoder and any(b and b.vectors for b in (config.train, config.items))):
                    raise
                log.warning("%s Only the given vectors are used, so words cannot be a query.", error)
                embedder.embeds = ()
        return cls(config, space, embedder, prompts, phrases, digest)

    def fit(
        self,
        items: Sequence[Item],
        examples: Sequence[Item],
        sources: Mapping[str, DetailModality],
        trained: Trained | None,
        *,
        compare: bool,
    ) -> Details:
        """Fit to `items`, which others can find, and to `examples`, which only teach the classes.

        With `compare`, the classes' names replace the encoder wherever it is not clearly better.
        """
        assert self.config.detail
        model, bits = self.embedder.model.fingerprint, self.config.detail.bits
        offered, groups = _by_modality(items, model), _by_modality([*items, *examples], model)
        parts = {
            QUANTIZER + name: Quantizer.fit(vectors_of(group), model, sources[name].kind, bits).to_bytes()
            for name, group in offered.items()
        }
        modalities = {name: sources[name] for name in groups}
        if self.prompts:
            nothing = np.empty((0, self.prompts[0].shape[1]), np.float32)
            parts[CLASSIFIER] = NameClassifier.fit(self.space, self.prompts, nothing).to_bytes()
            for name, group in groups.items():
                labels = label_rows([label_of(item, self.space) for item in group], self.space)
                classifier, used, left_out = fit_names(self.space, self.prompts, vectors_of(group), labels)
                parts[CLASSIFIER + name] = classifier.to_bytes()
                if compare and trained and not sources[name].by_names:
                    score = assess(left_out, labels[used], self.space.classes).score
                    wins = self._names_win(trained, sources[name].part, score, len(used))
                    modalities[name] = sources[name].model_copy(update={"by_names": wins})
        record = DetailRecord(
            model=model,
            bits=bits,
            embeds=self.embedder.embeds,
            settings=settings_digest(self.config),
            vectors=self.vectors_digest,
            space=self.space.fingerprint,
            modalities=modalities,
            encoder_classes=trained.classes if trained else (),
        )
        coder = Coder(self.space, Details(StoredDetails(record, parts)))
        return Details(StoredDetails(record, parts | {REFERENCE: self._reference(coder, groups, sources)}))

    def _names_win(self, trained: Trained, part: str, score: float | None, labelled: int) -> bool:
        """A cohort's encoder, or one of a recipe that the owner chose, always stays."""
        if trained.report.get("cohort") or self.config.recipe != "fast":
            return False
        if score is None or not (by_class := trained.report["by_class"].get(part)):
            return not self.space.numbered or bool(self.config.class_words)
        return bool(np.mean(list(by_class.values())) < score + labelled**-0.5)

    def _reference(
        self, coder: Coder, groups: dict[str, list[Item]], sources: Mapping[str, DetailModality]
    ) -> bytes:
        samples, general = {}, set()
        for name, group in groups.items():
            kind, some = sources[name].kind, coder.coded(group[:: -(-len(group) // _REFERENCE_ROWS)])
            samples[kind] = vectors_of(some)
            if covers_classes(self.space.decode(stacked([item.code for item in some])).clip(0)):
                general.add(kind)
        if self.phrases is not None:
            samples["text"], general = self.phrases, general | {"text"}
        return Reference.fit(self.embedder.model.fingerprint, samples, general).to_bytes()


def _by_modality(items: Sequence[Item], model: str) -> dict[str, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        if item.vector and item.model == model:
            groups[item.modality].append(item)
    return groups


def _prompts(embedder: Embedder, config: OwnerConfig, space: CodeSpace) -> list[Vectors] | None:
    """For each class, the vectors of its name and of the owner's words for it. Numbers say nothing."""
    if space.numbered and not config.class_words and not (config.train and not config.trains_encoder):
        return None
    words = [[name] for name in space.classes]
    for name, more in config.class_words.items():
        words[space.class_list.position(name, "class_words")] += more
    template = "a photo of a {}." if "image" in embedder.embeds else "{}"
    texts = [template.format(word.replace("_", " ")) for own in words for word in own]
    return np.split(embedder.embed(texts, "text"), np.cumsum(list(map(len, words)))[:-1])
