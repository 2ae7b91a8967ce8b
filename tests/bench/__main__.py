"""`make bench`: measures the Widget sample beside the same operator in no framework, in kopf or in cloudcoil."""

import argparse
import asyncio
import itertools
import signal
import subprocess
import sys
import time
import traceback
from dataclasses import asdict
from pathlib import Path

import yaml

from tests.bench.report.chart import draw
from tests.bench.report.results import Results
from tests.bench.report.setting import describe
from tests.bench.report.tables import Report, splice
from tests.bench.rig.contenders import CONTENDERS, FLOOR, OURS
from tests.bench.rig.environment import FOLDER, ROOT, Environment, prepare
from tests.bench.rig.failure import BenchError
from tests.bench.rig.progress import Progress
from tests.bench.rig.trial import Sizes, Trial
from tests.bench.scenarios.catalog import COMPARED, GROUPS, SCENARIOS

_PAGE = ROOT / "docs/performance.md"
_DEFAULT = "default: %(default)s"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    add, sizes = parser.add_argument, Sizes()
    add("--contenders", nargs="+", choices=list(CONTENDERS), default=[FLOOR.name, OURS.name], help=_DEFAULT)
    add("--scenarios", nargs="+", choices=[*SCENARIOS, *GROUPS], default=["table", "tenfold"], help=_DEFAULT)
    add("--widgets", type=int, default=sizes.widgets, help="default: %(default)s")
    add("--large", type=int, default=sizes.large, help="Widgets for growth and fairness; default: %(default)s")
    add("--huge", type=int, default=sizes.huge, help="Widgets for scale; default: %(default)s")
    add("--outage", type=int, default=sizes.outage, help="seconds with no API server in scale; default: %(default)s")
    add("--unrelated", type=int, default=sizes.unrelated, help="unrelated Secrets; default: %(default)s")
    add("--changes", type=int, default=sizes.changes, help="Secret changes that are timed; default: %(default)s")
    add("--things", type=int, default=sizes.things, help="things for outside; default: %(default)s")
    add("--owners", type=int, default=sizes.owners, help="Widgets that share those things; default: %(default)s")
    add("--siblings", type=int, default=sizes.siblings, help="an owner's things for tenfold; default: %(default)s")
    add("--growing", type=int, default=sizes.growing, help="owners for tenfold; default: %(default)s")
    add("--repeats", type=int, default=5, help="runs of the table's scenarios, for medians; default: %(default)s")
    add("--profile", nargs="+", choices=list(SCENARIOS), help="run only these scenarios, and sample ctrlfwk's stack")
    add("--against", type=Path, metavar="JSON", help="take the contenders that are not run from earlier results")
    add("--load", type=Path, metavar="JSON", help="measure nothing, and report earlier results")
    add("--python", help="a Python 3.14; default: python3.14, or else conda-forge's")
    add("--write-docs", action="store_true", help="rewrite those tables in docs/ that the run has measured whole")
    options = parser.parse_args()
    smallest = {"widgets": 2, "large": 10, "huge": 10, "growing": 2}
    for name, least in (dict.fromkeys(("unrelated", "changes", "repeats", "siblings"), 1) | smallest).items():
        if getattr(options, name) < least:
            parser.error(f"--{name} must be at least {least}")
    if not 0 < options.owners <= options.things or options.things % options.owners:
        parser.error("--things must be a multiple of --owners, and both at least 1")
    chosen = {name for each in options.scenarios for name in GROUPS.get(each, [each])}
    options.scenarios = [name for name in SCENARIOS if name in chosen]
    if options.profile:
        options.scenarios, options.repeats = options.profile, 1
        options.contenders = [name for name in options.contenders if CONTENDERS[name].is_ours][:1]
    options.contenders = [name for name in CONTENDERS if name in options.contenders]
    if not any(_scenarios_of(name, options) for name in options.contenders):
        parser.error(f"nothing to run: add {OURS.name} to --contenders")
    return options


def measure(options: argparse.Namespace) -> Results:
    sizes = Sizes(**{size: getattr(options, size) for size in asdict(Sizes())})
    earlier = Results.load(options.against) if options.against else None
    if earlier and any(earlier.sizes[size] != getattr(sizes, size) for size in ("widgets", "unrelated")):
        raise BenchError(f"{options.against} was measured at other sizes: {earlier.sizes}. Use the same.")
    environment = prepare(options.python, with_peers=not all(CONTENDERS[name].is_ours for name in options.contenders))
    results = Results(describe(environment), asdict(sizes), options.repeats)
    if earlier:
        results.samples = {name: each for name, each in earlier.samples.items() if name not in options.contenders}
    path = FOLDER / f"results-{time.strftime('%Y%m%d-%H%M%S')}.json"
    try:
        asyncio.run(_run(options, environment, sizes, results))
        if not (results.failures or options.profile):
            results.contenders, results.scenarios = options.contenders, options.scenarios
    except (KeyboardInterrupt, asyncio.CancelledError):
        results.failures.append("The run was interrupted.")
    results.save(path)
    path.with_suffix(".svg").write_text(draw(results))
    print(f"Saved {path.relative_to(ROOT)}, and a chart beside it.\n", file=sys.stderr)
    return results


async def _run(options: argparse.Namespace, environment: Environment, sizes: Sizes, results: Results) -> None:
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    progress, crd = Progress(), _crd(environment)
    for repeat in range(options.repeats):
        trials = {
            name: Trial(CONTENDERS[name], environment, sizes, crd, progress, is_profiled=bool(options.profile))
            for name in options.contenders
        }
        # Contenders take turns at each scenario, so that a slow spell of the machine falls on all of them.
        for scenario, (name, trial) in itertools.product(options.scenarios, trials.items()):
            if scenario in _scenarios_of(name, options) and (scenario in COMPARED or not repeat):
                progress.subject = f"{name}, {scenario}" + (f", run {repeat + 1}" if options.repeats > 1 else "")
                await _attempt(scenario, trial, results)


async def _attempt(scenario: str, trial: Trial, results: Results) -> None:
    name, trusted = trial.contender.name, dict(trial.figures)
    try:
        await SCENARIOS[scenario](trial)
    except Exception as error:  # The other scenarios are still worth their minutes.
        trial.figures = trusted | trial.kept
        results.failures.append(f"{trial.progress.subject}: {_explain(error)}")
        trial.progress.say(f"FAILED. {_explain(error)}")
    for figure in sorted(trial.figures.keys() - trusted.keys()):
        results.samples.setdefault(name, {}).setdefault(figure, []).append(trial.figures[figure])
    results.details.setdefault(name, {}).update(trial.details)


def _scenarios_of(contender: str, options: argparse.Namespace) -> list[str]:
    return [name for name in options.scenarios if name in COMPARED or contender == OURS.name]


def _crd(environment: Environment) -> dict:
    done = subprocess.run([environment.ours / "ctrlfwk", "crds", OURS.target], cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise BenchError(f"`ctrlfwk crds {OURS.target}` failed:\n{done.stderr}")
    return yaml.safe_load(done.stdout)


def _explain(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _explain(error.exceptions[0])
    return str(error) if isinstance(error, BenchError) else "".join(traceback.format_exception(error))


def main() -> None:
    options = parse()
    results = Results.load(options.load) if options.load else measure(options)
    report = Report(results)
    print(report.markdown())
    if results.failures:
        raise BenchError("These failed:\n" + "\n".join(f"- {each}" for each in results.failures))
    if options.write_docs:
        if not (sections := report.whole_sections()):
            raise BenchError("The run covers no table of the docs whole. Leave out --contenders and --scenarios.")
        for name, figures in sections.items():
            _PAGE.write_text(splice(_PAGE.read_text(), name, figures))


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        sys.exit(f"Error: {error}")
