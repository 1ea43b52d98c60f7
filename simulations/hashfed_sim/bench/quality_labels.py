"""MAP with few labels or none. The other training rows take part without their labels."""

from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path

import numpy as np

from hashfed import CodeSpace, Encoder, Training
from hashfed.learning.kernels.names import NameClassifier
from hashfed.learning.kernels.review import rows_to_label
from hashfed.storage import Indices, write_atomically
from hashfed.tables import Table
from hashfed_sim.bench import datasets
from hashfed_sim.bench.options import BenchOptions, say
from hashfed_sim.bench.quality_pairs import ViewPair, seeds

_TARGETS = [
    (datasets.pascal, 0, 0.72),
    (datasets.pascal, 3, 0.72),
    (datasets.mfeat, 3, 0.74),
    (datasets.wiki, 3, 0.235),
    (datasets.scene15, 10, 0.39),
]
_COUNTS = (0, 10, 20, 40, 80, 160)
_NOTE = "Held-out rows, 64 bits, both directions. Pascal has the class names; the others have only features."


class _PartlyLabelled:
    """One view's training rows, some of which have been labelled."""

    def __init__(self, pair: ViewPair, view: str, seed: int, options: BenchOptions) -> None:
        self._data, self._view, self._seed = pair, view, seed
        self._epochs = 2 if options.quick else None
        self.space = CodeSpace.build(pair.labels.shape[1], 64, seed)

    def fit(self, rows: Indices, network_alone: bool = False) -> NameClassifier | Encoder:
        data, features = self._data, self._data.train(self._view)
        labels = data.train_labels & np.isin(np.arange(len(features)), rows)[:, None]
        if data.prompts is not None and not network_alone:
            return NameClassifier.fit(self.space, list(data.prompts), features, labels)
        training = Training(epochs=self._epochs, kernel=not network_alone)
        return Encoder(self.space, training=training, seed=self._seed).fit(features, labels)

    def labelling(self, counts: Sequence[int], suggested: bool) -> Iterator[NameClassifier | Encoder]:
        """The model after each count of labels. Suggestions follow the model before."""
        features, probabilities = self._data.train(self._view), None
        order = np.random.default_rng(self._seed).permutation(len(features))
        rows = order[:0]
        for count in counts:
            if suggested:
                # Suggestions are not random, so each seed offers another nine tenths of the rows.
                labelled = np.isin(order, rows)
                pool = slice(len(order) * 9 // 10)
                unsure = None if probabilities is None else probabilities[order[pool]]
                more = rows_to_label(features[order[pool]], labelled[pool], count - len(rows), unsure)
                rows = np.append(rows, order[more])
            yield (model := self.fit(rows if suggested else order[:count]))
            probabilities = model.probabilities(features) if suggested else None


def _map(pair: ViewPair, space: CodeSpace, models: Sequence[NameClassifier | Encoder]) -> float:
    views = zip(pair.views, models, strict=True)
    return pair.coded_map(space, {view: model.probabilities(pair.test(view)) for view, model in views})


def targets(options: BenchOptions) -> Table:
    table = Table(
        "Few labels, or none",
        ["Data", "Labels a class", "Network alone", "Mean", "±", "Target", "Met"],
        note=f"{_NOTE} The seed picks the labelled rows. The network alone has only those rows.",
    )
    for read, count, target in _TARGETS:
        pair, maps = ViewPair.load(read, options), []
        say(f"Training on {pair.name} with {count} labels a class")
        for seed in seeds(options, 5):
            order = np.random.default_rng(seed).permutation(len(pair.train_labels))
            rows = np.concatenate([order[column][:count] for column in pair.train_labels[order].T])
            owners = [_PartlyLabelled(pair, view, seed, options) for view in pair.views]
            alone = (True, False) if count else (False,)
            maps.append([_map(pair, owners[0].space, [o.fit(rows, k) for o in owners]) for k in alone])
        means, spread = np.mean(maps, axis=0).tolist(), float(np.std(maps, axis=0)[-1])
        met = "yes" if means[-1] >= target else "no"
        table.add(pair.name, count, means[0] if count else None, means[-1], spread, target, met)
    return table


def curve(options: BenchOptions) -> Table:
    table = Table("MAP against each owner's labels", ["Data", "Labels", "Random", "Suggested"], note=_NOTE)
    for read in (datasets.pascal, datasets.mfeat):
        pair = ViewPair.load(read, options)
        counts = _COUNTS[pair.prompts is None : 3 if options.quick else None]
        maps = np.zeros((len(counts), 2, len(seeds(options))))
        for seed, suggested in np.ndindex(len(seeds(options)), 2):
            say(f"Labelling {pair.name} {'as suggested' if suggested else 'at random'}, seed {seed}")
            owners = [_PartlyLabelled(pair, view, seed, options) for view in pair.views]
            steps = zip(*(owner.labelling(counts, bool(suggested)) for owner in owners), strict=True)
            maps[:, suggested, seed] = [_map(pair, owners[0].space, models) for models in steps]
        for count, means in zip(counts, maps.mean(axis=2).tolist(), strict=True):
            table.add(pair.name, count, *means)
    if options.plots is not None:
        _plot(table, options.plots / "labels.png")
    return table


def _plot(table: Table, path: Path) -> None:
    from matplotlib.figure import Figure

    figure, content = Figure((8, 3.2), layout="constrained"), BytesIO()
    titles = {"Pascal": "Pascal, with the class names", "mfeat": "mfeat, features only"}
    for axes, (name, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        records = [record for record in table.records() if record["Data"] == name]
        for way, style in (("Suggested", "o-"), ("Random", "s--")):
            axes.plot([str(r["Labels"]) for r in records], [r[way] for r in records], style, label=way)
        axes.set(title=title, xlabel="Labels at each owner", ylabel="MAP" if name == "Pascal" else "")
        axes.grid(alpha=0.3)
    figure.axes[0].legend(loc="lower right")
    figure.savefig(content, format="png", dpi=100)
    write_atomically(path, content.getvalue())
