"""Training and encoding speed. On a host with only torch, numpy, scipy and threadpoolctl:

python -m hashfed_sim.bench.training [--only gpu] [--quick] [--json] [--data DIR]
"""

import argparse
import multiprocessing
import sys
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch

from hashfed.errors import HashfedError
from hashfed.learning.encoder import Encoder
from hashfed.learning.settings import Training
from hashfed.space.codespace import CodeSpace
from hashfed.tables import Table, render
from hashfed_sim.bench import datasets
from hashfed_sim.bench.options import BenchOptions, say
from hashfed_sim.bench.quality_pairs import ViewPair
from hashfed_sim.bench.training_jobs import ProcessUsage, eager_loop, synthetic, train_view

_QUICK = Training(epochs=2, width=64)


def _recipes(options: BenchOptions) -> Table:
    wiki = ViewPair.load(datasets.wiki, BenchOptions(options.data))
    protocols = ("by label", "by encoder", "held out")
    table = Table(
        "The default against the published recipe: Wiki, 64 bits, seed 0",
        ["recipe", "image s", "text s", "speed-up"]
        + [f"{items} {direction}" for items in protocols for direction in ("I→T", "T→I")],
        note=f"CPU, {torch.get_num_threads()} threads. MAP over all items, which are the training rows coded "
        "by label or by the encoder, or the held-out rows. `paper` is the published protocol: a random "
        "start, sign codes and Hamming scoring.",
    )
    published = CodeSpace.build(10, start="random", coding="sign", scoring="hamming")
    training, results = _QUICK if options.quick else None, {}
    for recipe, space in (("fast", CodeSpace.build(10)), ("paper", published)):
        say(f"Training {recipe} on Wiki")
        encoders = wiki.fit(partial(Encoder, space, recipe=recipe, training=training, device="cpu"))
        maps = wiki.labelled_maps(encoders)
        maps += wiki.encoded_maps(encoders, held_out=False) + wiki.encoded_maps(encoders, held_out=True)
        results[recipe] = [encoder.report.seconds for encoder in encoders.values()], maps
    for recipe, (seconds, scores) in results.items():
        table.add(recipe, *seconds, sum(results["paper"][0]) / sum(seconds), *scores)
    return table


def _encoding(options: BenchOptions) -> Table:
    say("Encoding")
    train, rows = (300, 2_000) if options.quick else (5_000, 300_000)
    features, labels = synthetic(train + rows, 128, 21)
    table = Table(
        "Encoding, graded codes included: 128 columns, 21 classes, 64 bits",
        ["device", "rows", "seconds", "rows a second"],
        note=f"Synthetic rows, {torch.get_num_threads()} threads, the best of three passes.",
    )
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        encoder = Encoder(CodeSpace.build(21), training=_QUICK if options.quick else None, device=device)
        encoder.fit(features[:train], labels[:train])
        seconds = min(timeit.repeat(partial(encoder.encode, features[train:]), number=1, repeat=3))
        table.add(device, rows, seconds, rows / seconds)
    return table


def _train_apart(columns: list[int], rows: int, training: Training, threads: int) -> list[ProcessUsage]:
    """All these views at once, each in a fresh process."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(len(columns), context, max_tasks_per_child=1) as pool:
        return list(pool.map(partial(train_view, rows=rows, training=training, threads=threads), columns))


def _parallel(options: BenchOptions) -> Table:
    say("Sequential against parallel training")
    columns, rows, training = [4096, 3000], 640, Training(epochs=2)
    if options.quick:
        columns, rows, training = [32], 128, _QUICK
    table = Table(
        "Sequential against parallel training: the paper's network",
        ["order", "seconds", "peak MB"],
        note=f"Synthetic views of {columns} columns, {rows:,} rows, {training.epochs} epochs, a process for "
        f"each view and {torch.get_num_threads()} CPU threads in all. Memory is that of the processes "
        "alive together, torch included; seconds leave out their start.",
    )
    threads = torch.get_num_threads()
    alone = [_train_apart([width], rows, training, threads)[0] for width in columns]
    table.add("sequential", sum(c.ended - c.began for c in alone), max(c.peak_megabytes for c in alone))
    together = _train_apart(columns, rows, training, max(1, threads // len(columns)))
    seconds = max(c.ended for c in together) - min(c.began for c in together)
    table.add("parallel", seconds, sum(c.peak_megabytes for c in together))
    return table


def _gpu(options: BenchOptions) -> Table:
    say("The training loop against a plain eager loop")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    rows, columns, training = 10_500, 4096, Training(epochs=20)
    if options.quick:
        rows, columns, training = 256, 64, _QUICK
    elif device == "cpu":
        rows, training = 640, Training(epochs=1)
    table = Table(
        "The paper's network: hashfed's loop against a plain eager loop",
        ["loop", "device", "seconds", "speed-up", "last loss"],
        note=f"{rows:,} × {columns:,} synthetic rows, batch 64, {training.epochs} epochs, set-up included. "
        + ("There is no GPU here, so this is a small run on the CPU." if device == "cpu" else "")
        + (f"GPU: {torch.cuda.get_device_name()}." if device == "cuda" else ""),
    )
    space, (features, labels) = CodeSpace.build(21), synthetic(rows, columns, 21)
    encoder = Encoder(space, recipe="paper", training=training, device=device)
    # Both loops first load their kernels and imports.
    eager_loop(features[:64], labels[:64], space, _QUICK, device)
    Encoder(space, recipe="paper", training=_QUICK, device=device).fit(features[:64], labels[:64])
    plain, plain_loss = eager_loop(features, labels, space, training, device)
    ours = encoder.fit(features, labels).report.seconds
    table.add("plain eager", device, plain, 1.0, plain_loss)
    table.add("hashfed", device, ours, plain / ours, encoder.report.losses[-1])
    return table


PARTS = {"recipes": _recipes, "encoding": _encoding, "parallel": _parallel, "gpu": _gpu}


def run(options: BenchOptions) -> list[Table]:
    return [part(options) for name, part in PARTS.items() if options.wants(name)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Training and encoding speed.")
    parser.add_argument("--data", type=Path, help="the public data sets; without them, only synthetic parts")
    parser.add_argument("--only", action="append", choices=list(PARTS), default=[], help="run only this part")
    parser.add_argument("--quick", action="store_true", help="small sizes, as a smoke test")
    parser.add_argument("--json", action="store_true", help="print JSON")
    given = parser.parse_args()
    parts = given.only or [name for name in PARTS if given.data or name != "recipes"]
    try:
        print(render(run(BenchOptions(given.data or Path("data"), given.quick, tuple(parts))), given.json))
    except HashfedError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
