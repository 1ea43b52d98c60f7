"""A simulation from start to end: every variant is checked, then run, and the results are written."""

import shutil
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import quote

from hashfed.errors import HashfedError
from hashfed.runtime.logs import log
from hashfed_sim.output import replacing
from hashfed_sim.report.page import write_report
from hashfed_sim.report.results import Results, Run, versions
from hashfed_sim.runtimes.cluster import RayEngine, check_ray, connected, side_by_side
from hashfed_sim.runtimes.engine import Engine
from hashfed_sim.runtimes.threads import thread_count
from hashfed_sim.simulation.finished import FinishedRuns
from hashfed_sim.simulation.memory import trains_for_any_length
from hashfed_sim.simulation.outcome import SimulationResult
from hashfed_sim.simulation.plan import Plan, Planner
from hashfed_sim.simulation.rankings import Ranking
from hashfed_sim.simulation.running import Measured, StudyOptions, run_plans
from hashfed_sim.simulation.sweep import Variant, describe

__all__ = ["StudyOptions", "run_study"]


@dataclass
class _Pending:
    """Runs, by key, that one training serves."""

    threads: int
    variants: dict[str, Variant] = field(default_factory=dict)


class _Study:
    def __init__(self, file: Path, variants: Sequence[Variant], cache: Path, options: StudyOptions) -> None:
        self._variants, self._options, self._planner = variants, options, Planner(file, cache)
        self._swept = [key for key in variants[0].changes if len({v.changes[key] for v in variants}) > 1]
        self._beyond_live = next(filter(None, (self._planner.beyond_live(v.config) for v in variants)), None)
        if self._beyond_live and options.runtime == "processes":
            raise HashfedError(
                f"{file} has {self._beyond_live}. Live owners cannot run that, and `--runtime processes` "
                "runs live owners. Use inprocess or ray."
            )
        shared = [options.runtime == "processes", options.k, options.divisor, options.trec, versions()]
        self._finished = FinishedRuns(cache / "runs", file.parent, shared)
        self._keys: list[tuple[str, int]] = []
        self._outcomes: dict[str, SimulationResult] = {}
        self._pending: dict[str, _Pending] = {}

    def _plan(self, variant: Variant) -> Plan:
        """Made again when it is run, since a plan holds a copy of the rows."""
        return self._planner.plan(variant.config, self._beyond_live)

    def _changes(self, variant: Variant) -> dict[str, str]:
        return {key: variant.changes[key] for key in self._swept}

    def check(self) -> None:
        """Plan every run, and find those that are finished or are the same as another."""
        for variant in self._variants:
            try:
                plan = self._plan(variant)
            except HashfedError as error:
                raise HashfedError(
                    f"{error}{f' This is with {describe(self._changes(variant))}.' * bool(self._swept)}"
                ) from error
            key, threads = self._finished.key(plan), thread_count(plan)
            self._keys.append((key, threads))
            if outcome := self._outcomes.get(key) or self._finished.load(key, plan):
                self._outcomes[key] = outcome
            else:
                training = self._finished.key(plan, with_bits=not trains_for_any_length(plan))
                self._pending.setdefault(training, _Pending(threads)).variants.setdefault(key, variant)
        if self._outcomes:
            log.info(
                "%d of %d runs were finished before, and are not run again.", self._count(), len(self._keys)
            )

    def _count(self) -> int:
        return sum(key in self._outcomes for key, _ in self._keys)

    def _measured(self, pending: Sequence[_Pending]) -> Generator[tuple[int, Measured], None, None]:
        options = self._options
        tasks = (
            partial(run_plans, list(map(self._plan, one.variants.values())), one.threads, options)
            for one in pending
        )
        if options.runtime != "ray" or not pending:
            yield from enumerate(task(Engine()) for task in tasks)
            return
        with connected(options.ray_address, max(one.threads for one in pending)) as cpus:
            if len(pending) > 1:
                yield from side_by_side(tasks, cpus)
            else:
                yield 0, next(tasks)(RayEngine(cpus))

    def run(self) -> None:
        pending = list(self._pending.values())
        with closing(self._measured(pending)) as results:
            for number, measured in results:
                for (key, variant), (outcome, rankings) in zip(
                    pending[number].variants.items(), measured, strict=True
                ):
                    _write_trec(rankings, self._finished.trec_folder(key))
                    self._finished.save(key, outcome)
                    self._outcomes[key] = outcome
                    if self._swept:
                        score = "" if outcome.mean_map is None else f" MAP {outcome.mean_map:.3f}."
                        log.info(
                            "Run %d of %d: %s.%s",
                            self._count(),
                            len(self._keys),
                            describe(self._changes(variant)),
                            score,
                        )

    def results(self, draft: Path) -> Results:
        """Each run's TREC files go to `draft`."""
        runs = []
        for variant, (key, threads) in zip(self._variants, self._keys, strict=True):
            runs.append(Run(changes := self._changes(variant), threads, self._outcomes[key]))
            if (trec := self._finished.trec_folder(key)).exists():
                folder = draft / ",".join(
                    f"{name}={quote(value, safe='')}" for name, value in changes.items()
                )
                shutil.copytree(trec, folder, dirs_exist_ok=True)
        return Results(runs, self._options.runtime, self._options.k, self._options.divisor)

    def forget(self) -> None:
        self._finished.clear(self._outcomes)


def run_study(file: Path, variants: Sequence[Variant], out: Path, options: StudyOptions) -> Results:
    if options.runtime == "ray":
        check_ray(options.ray_address)
    with replacing(out, "simulate") as draft, _cache_in(out) as cache:
        study = _Study(file, variants, cache, options)
        study.check()
        study.run()
        results = study.results(draft)
        write_report(results, draft)
        study.forget()
    log.info("The report is %s.", out / "report.html")
    return results


@contextmanager
def _cache_in(out: Path) -> Iterator[Path]:
    """Features and vectors of media stay for the next run, since they take far longer than training."""
    cache = out.absolute() / ".hashfed-cache"
    cache.mkdir(exist_ok=True)
    try:
        yield cache
    finally:
        with suppress(OSError):
            cache.rmdir()


def _write_trec(rankings: Sequence[Ranking], folder: Path) -> None:
    def write(path: Path, pieces: Iterable[str]) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="ascii") as file:
            file.writelines(pieces)

    for ranking in rankings:
        write(folder / "runs" / f"{ranking.name}.trec", ranking.trec_run())
        if ranking.asked.truth.labels.any() and ranking.items.truth.labels.any():
            write(folder / "qrels" / f"{ranking.name}.qrels", ranking.trec_judgements())
        if ranking.pairs:
            write(folder / "qrels" / f"{ranking.name}.pairs.qrels", ranking.trec_pairs())
