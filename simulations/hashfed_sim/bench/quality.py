"""`hashfed bench quality`: MAP against its targets, simple rivals and the unhashed ceiling."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hashfed import CodeSpace, Encoder, Training
from hashfed.metrics import evaluate_scores
from hashfed.space.graded import emphases
from hashfed.tables import Table
from hashfed_sim.bench import datasets, quality_labels
from hashfed_sim.bench.options import BenchOptions, say
from hashfed_sim.bench.quality_pairs import ByView, ViewPair, code_lengths, seeds
from hashfed_sim.bench.quality_paper import PaperExperiments
from hashfed_sim.bench.quality_rivals import Probabilities, likeliest_class, rounded_probabilities

_PAPER_PARTS = ("labels", "baseline", "beta")
PARTS = ("separation", "targets", "bits", "few-labels", "curve", *_PAPER_PARTS)

_HELD_OUT_TARGETS = {"Wiki": 0.312, "Scene-15": 0.635}
_UNHASHED = (
    "Unhashed ranks by the product of the query's and the item's class probabilities; for several labels, "
    "by the better of that and the same with the query's squared, as its weights have them."
)


class _DefaultRun:
    """The default encoders of a pair of views, for one seed."""

    def __init__(self, pair: ViewPair, seed: int, options: BenchOptions) -> None:
        say(f"Training on {pair.name}, seed {seed}")
        self.pair, self.seed = pair, seed
        self.space = self._space(64)
        training = Training(epochs=2) if options.quick else None
        self.encoders = pair.fit(lambda: Encoder(self.space, training=training, seed=seed))
        self.probabilities = {view: one.probabilities(pair.test(view)) for view, one in self.encoders.items()}
        self.unhashed = self.rival(lambda kept: kept)

    def _space(self, bits: int, **rules: Any) -> CodeSpace:
        known = self.pair.train_labels
        typical = known.sum(axis=1).mean()
        return CodeSpace.build(known.shape[1], bits, self.seed, labels_per_item=typical, **rules)

    def coded(self, bits: int, **rules: Any) -> float:
        """MAP in another code space. The default network learns only the classes, so it serves in any."""
        return self.pair.coded_map(self._space(bits, **rules), self.probabilities)

    def rival(self, keep: Callable[[Probabilities], Probabilities]) -> float:
        """MAP where items are stored as `keep` has them, with whichever form of query suits it better."""
        items = {view: keep(p) for view, p in self.probabilities.items()}
        return max(self._uncoded(items, typical) for typical in {1, self.space.labels_per_item})

    def _uncoded(self, items: ByView, labels_per_item: float) -> float:
        labels, maps = self.pair.test_labels, []
        for asker, holder in self.pair.directions:
            scores = emphases(self.probabilities[asker], labels_per_item) @ items[holder].T
            maps.append(evaluate_scores(scores.__getitem__, labels, labels).map)
        return float(np.mean(maps))


def _targets(trained: list[list[_DefaultRun]]) -> Table:
    table = Table(
        "Default settings, 64 bits, MAP over all items",
        ["Data", "Items", "Measure", "Mean", "±", "Target", "Met"],
        note=f"Mean and standard deviation over {len(trained[0])} seeds. {_UNHASHED}",
    )

    def add(data: str, items: str, measure: str, values: Any, target: float | None) -> None:
        mean = float(np.mean(values))
        met = None if target is None else "yes" if mean >= target else "no"
        table.add(data, items, measure, mean, float(np.std(values)), target, met)

    image, text = np.transpose([run.pair.labelled_maps(run.encoders) for run in trained[0]])
    add("Wiki", "Training rows, by label", "image→text", image, 0.415)
    add("Wiki", "Training rows, by label", "text→image", text, 0.78)
    for runs in trained:
        name = runs[0].pair.name
        maps, unhashed = np.array([(run.coded(64), run.unhashed) for run in runs]).T
        add(name, "Held-out rows", "both directions", maps, _HELD_OUT_TARGETS.get(name))
        add(name, "Held-out rows", "unhashed", unhashed, None)
        add(name, "Held-out rows", "of unhashed", maps / unhashed, 0.96)
    return table


def _bits(trained: list[list[_DefaultRun]], options: BenchOptions) -> Table:
    methods: dict[str, Callable[[_DefaultRun, int], float]] = {
        "Random W, sign, Hamming": lambda run, bits: run.coded(
            bits, start="random", coding="sign", scoring="hamming"
        ),
        "Graded, Hamming": lambda run, bits: run.coded(bits, scoring="hamming"),
        "Graded, weighted (default)": _DefaultRun.coded,
        "Refined, weighted": lambda run, bits: run.coded(bits, coding="refined"),
        "Rounded probabilities": lambda run, bits: run.rival(lambda p: rounded_probabilities(p, bits)),
    }
    table = Table(
        "Ways to code the same encoders' output: held-out rows, mean MAP of both directions",
        ["Data", "Bits", *methods, "Likeliest class", "Unhashed"],
        note="Likeliest class stores one class and ranks by the query's probability for it. Rounded "
        "probabilities stores all of them, or the top few with their class numbers, in the same bits; "
        f"neither rival can be searched by Hamming distance. {_UNHASHED}",
    )
    for runs in trained:
        say(f"Coding {runs[0].pair.name}")
        fixed = np.mean([(run.rival(likeliest_class), run.unhashed) for run in runs], axis=0).tolist()
        for bits in code_lengths(options):
            maps = [float(np.mean([method(run, bits) for run in runs])) for method in methods.values()]
            table.add(runs[0].pair.name, bits, *maps, *fixed)
    return table


def _closest_pair(space: CodeSpace) -> int:
    codes = np.packbits(space.class_codes.T > 0, axis=1)
    return min(
        int(np.bitwise_count(codes[:row] ^ codes[row]).sum(axis=1).min()) for row in range(1, len(codes))
    )


def _separation(options: BenchOptions) -> Table:
    table = Table(
        "Bits between the two closest class codes", ["Classes", "Bits", "Random start", "Separated"]
    )
    sizes = [(10, 32), (21, 16), (21, 24), (24, 48), (80, 64), (80, 96), (255, 16), (255, 64), (10_000, 128)]
    for classes, bits in sizes[:2] if options.quick else sizes:
        spaces = CodeSpace.build(classes, bits, start="random"), CodeSpace.build(classes, bits)
        table.add(classes, bits, *map(_closest_pair, spaces))
    return table


def run(options: BenchOptions) -> list[Table]:
    tables = [_separation(options)] if options.wants("separation") else []
    if options.wants("targets") or options.wants("bits"):
        readers = (datasets.wiki, datasets.scene15, datasets.mirflickr)
        pairs = [ViewPair.load(read, options) for read in readers]
        trained = [[_DefaultRun(pair, seed, options) for seed in seeds(options, 5)] for pair in pairs]
        if options.wants("targets"):
            tables.append(_targets(trained))
        if options.wants("bits"):
            tables.append(_bits(trained, options))
    if options.wants("few-labels"):
        tables.append(quality_labels.targets(options))
    if options.wants("curve"):
        tables.append(quality_labels.curve(options))
    if wanted := list(filter(options.wants, _PAPER_PARTS)):
        experiments = PaperExperiments(options)
        tables.extend(getattr(experiments, part)() for part in wanted)
    return tables
