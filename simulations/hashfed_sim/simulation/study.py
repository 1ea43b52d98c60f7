"""A simulation from start to end: every variant is checked, then run, and the results are written."""

import shutil
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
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
from hashfed_sim.simulation.finished import FinishedRuns
from hashfed_sim.simulation.memory import trains_for_any_length
from hashfed_sim.simulation.outcome import SimulationResult
from hashfed_sim.simulation.plan import Plan, Planner
from hashfed_sim.simulation.rankings import Ranking
from hashfed_sim.simulation.running import Measured, StudyOptions, run_plans
from hashfed_sim.simulation.sweep import Variant, describe

__all__ = ["StudyOptions", "run_study"]


class _Study:
    def __init__(self, file: Path, variants: Sequence[Variant], cache: Path, options: StudyOptions) -> None:
        self._options, self._planner = options, Planner(file, cache)
        self._beyond_live = next(filter(None, (self._planner.beyond_live(v.config) for v in variants)), None)
        if self._beyond_live and options.runtime == "processes":
            raise HashfedError(
                f"{file} has {self._beyond_live}. Live owners cannot run that, and `--runtime processes` "
                "runs live owners. Use inprocess or ray."
            )
        shared = [options.runtime == "processes", options.k, options.divisor, options.trec, versions()]
        self._finished = FinishedRuns(cache / "runs", file.parent, shared)
        self._runs: list[tuple[str, Variant]] = []
        """Each variant with its run's key. Variants that cannot differ have the same."""
        self._outcomes: dict[str, SimulationResult] = {}
        self._trainings: dict[str, dict[str, Variant]] = {}
        """For each training that is still to be done, the runs that it serves."""
        self._most_threads = 1

    def _plan(self, variant: Variant) -> Plan:
        """Made again when it is run, since a plan holds a copy of the rows."""
        try:
            return self._planner.plan(variant.config, self._beyond_live)
        except HashfedError as error:
            if not variant.changes:
                raise
            raise HashfedError(f"{error} This is with {describe(variant.changes)}.") from error

    def add(self, variant: Variant) -> None:
        """Plan its run, and find whether that is finished or is the same as another."""
        plan = self._plan(variant)
        key = self._finished.key(plan)
        self._runs.append((key, variant))
        if outcome := self._outcomes.get(key) or self._finished.load(key, plan):
            self._outcomes[key] = outcome
        else:
            training = self._finished.key(plan, with_bits=not trains_for_any_length(plan))
            self._trainings.setdefault(training, {}).setdefault(key, variant)
            self._most_threads = max(self._most_threads, plan.threads)

    def _count(self) -> str:
        return f"{sum(key in self._outcomes for key, _ in self._runs)} of {len(self._runs)}"

    def _measured(self) -> Generator[tuple[int, Measured], None, None]:
        """By the training's number, as they finish."""
        options, trainings = self._options, self._trainings.values()
        tasks = (partial(run_plans, list(map(self._plan, runs.values())), options) for runs in trainings)
        if options.runtime != "ray" or not trainings:
            yield from enumerate(task(Engine()) for task in tasks)
            return
        with connected(options.ray_address, self._most_threads) as cpus:
            if len(trainings) > 1:
                yield from side_by_side(tasks, cpus)
            else:
                yield 0, next(tasks)(RayEngine(cpus))

    def run(self) -> None:
        if self._outcomes:
            log.info("%s runs were finished before, and are not run again.", self._count())
        served = [runs.items() for runs in self._trainings.values()]
        with closing(self._measured()) as results:
            for number, measured in results:
                for (key, variant), (outcome, rankings) in zip(served[number], measured, strict=True):
                    _write_trec(rankings, self._finished.trec_folder(key))
                    self._finished.save(key, outcome)
                    self._outcomes[key] = outcome
                    if variant.changes:
                        score = "" if outcome.mean_map is None else f" MAP {outcome.mean_map:.3f}."
                        log.info("Run %s: %s.%s", self._count(), describe(variant.changes), score)

    def write(self, draft: Path) -> Results:
        """The report and each run's TREC files. The finished runs are then no longer needed."""
        for key, (changes, _) in self._runs:
            if (trec := self._finished.trec_folder(key)).exists():
                name = ",".join(f"{swept}={quote(value, safe='')}" for swept, value in changes.items())
                shutil.copytree(trec, draft / name, dirs_exist_ok=True)
        runs = [Run(variant.changes, self._outcomes[key]) for key, variant in self._runs]
        results = Results(runs, self._options.runtime, self._options.k, self._options.divisor)
        write_report(results, draft)
        self._finished.clear(self._outcomes)
        return results


def run_study(file: Path, variants: Sequence[Variant], out: Path, options: StudyOptions) -> Results:
    if options.runtime == "ray":
        check_ray(options.ray_address)
    with replacing(out, "simulate") as draft, _cache_in(out) as cache:
        study = _Study(file, variants, cache, options)
        for variant in variants:
            study.add(variant)
        study.run()
        results = study.write(draft)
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
