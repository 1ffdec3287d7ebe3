"""The `harness` command. Heavy imports wait until a command needs them."""

import gc
import importlib
import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import harness
from harness.authoring.scaffolding import new_plugin, new_suite
from harness.components.registry import KINDS, Registry
from harness.components.shipped import shipped_suites
from harness.components.streams import accepting_any_text
from harness.records.errors import InputError, describe
from harness.storage.cache import describe_cache, prune


class _Commands(TyperGroup):
    def main(self, *arguments: Any, **keywords: Any) -> Any:
        with accepting_any_text(sys.stdout, sys.stderr):
            return super().main(*arguments, **keywords)


app = typer.Typer(
    cls=_Commands,
    help="How robust are these image classifiers, and can you believe the number?",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

SuiteName = Annotated[str, typer.Argument(help="A suite file, or the name of a shipped suite.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change or add a key, as in data.samples=100."),
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Attack on this Dask cluster.")
]
Debug = Annotated[bool, typer.Option("--debug", help="Show the traceback of every failure.")]


def _echo(text: str, *, err: bool = False, **style: Any) -> None:
    """Names the stream, or Typer would write UTF-8 to one that is meant to be ASCII."""
    typer.secho(text, file=sys.stderr if err else sys.stdout, **style)


@contextmanager
def _exit_statuses(debug: bool) -> Iterator[None]:
    logger = logging.getLogger("harness")
    if debug:
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.DEBUG)
    try:
        yield
    except InputError as error:
        logger.debug("Bad input", exc_info=True)
        _echo(str(error), err=True)
        raise typer.Exit(2) from None
    except KeyboardInterrupt:
        _echo("Interrupted. The same command, without --fresh, goes on from here.", err=True)
        raise typer.Exit(130) from None
    except Exception as error:
        logger.debug("The program failed", exc_info=True)
        _echo(f"Failed: {describe(error)} (--debug shows the traceback)", err=True)
        raise typer.Exit(3) from None


@contextmanager
def _busy(title: str) -> Iterator[None]:
    from harness.components.progress import doing, showing_progress

    with showing_progress(), doing(title):
        yield


def _import_the_runner() -> None:
    """Keeps the garbage collector off torch's many lasting objects, now and at exit."""
    gc.disable()
    with _busy("Starting torch"):
        importlib.import_module("harness.runner")
    gc.freeze()
    gc.enable()


@app.command()
def run(
    suite: SuiteName,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The output folder. [default: reports/NAME]")
    ] = None,
    settings: Settings = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Recompute the attacks; keep trained models.")
    ] = False,
    device: Device = "auto",
    workers: Annotated[int, typer.Option(metavar="N", help="Attack in N local processes.")] = 1,
    scheduler: Scheduler = None,
    debug: Debug = False,
) -> None:
    """Run a suite and write its tables and report."""
    with _exit_statuses(debug):
        _import_the_runner()
        results = harness.run(
            suite,
            out=out,
            overrides=settings or (),
            fresh=fresh,
            device=device,
            workers=workers,
            scheduler=scheduler,
        )
        from harness.reporting.terminal import show_results

        show_results(results)
    raise typer.Exit(results.exit_status)


@app.command()
def check(
    suite: SuiteName,
    settings: Settings = None,
    device: Device = "auto",
    scheduler: Scheduler = None,
    debug: Debug = False,
) -> None:
    """List every problem in a suite, or else its units, what is cached and the time to expect."""
    with _exit_statuses(debug):
        _import_the_runner()
        forecast = harness.check(
            suite, overrides=settings or (), device=device, scheduler=scheduler
        )
    _echo(f"No problems in {suite}.\n{forecast}")


@app.command("list")
def list_components(
    name: Annotated[str | None, typer.Argument(help="A component whose options to show.")] = None,
) -> None:
    """List the components with their plugins, and the shipped suites."""
    with _exit_statuses(debug=False):
        registry = Registry()
        if name:
            from harness.authoring.schema import describe_component

            _echo(describe_component(registry, name))
            return
        for kind in KINDS:
            _echo(kind, bold=True)
            for each in registry.components(kind):
                _echo(f"  {each.name:<24} {each.plugin:<15} {each.summary}")
        _echo("suites", bold=True)
        _echo("".join(f"  {name}\n" for name in shipped_suites()), nl=False)
        for plugin, reason in registry.broken.items():
            _echo(f"The plugin '{plugin}' failed to load: {reason}", err=True)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The output folder of a run.")],
    debug: Debug = False,
) -> None:
    """Write a run's reports again from its stored results."""
    with _exit_statuses(debug), _busy("Writing the reports"):
        paths = harness.report(folder)
    for path in paths:
        _echo(f"Report: {path.resolve()}")


@app.command()
def diff(
    before: Annotated[Path, typer.Argument(metavar="DIR", help="The earlier run.")],
    after: Annotated[Path, typer.Argument(metavar="DIR", help="The later run.")],
    debug: Debug = False,
) -> None:
    """Compare two runs image by image. Exits 1 on a significant drop, attacked or proved."""
    with _exit_statuses(debug), _busy("Comparing the runs"):
        difference = harness.diff(before, after)
    _echo(difference.text)
    raise typer.Exit(difference.exit_status)


@app.command()
def schema() -> None:
    """Print the JSON Schema of suites, which gives editors completion."""
    with _exit_statuses(debug=False):
        from harness.authoring.schema import suite_schema

        _echo(json.dumps(suite_schema(Registry()), indent=1))


new = typer.Typer(help="Write a starting point.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(new, name="new")


@new.command("plugin")
def write_plugin(name: Annotated[Path, typer.Argument(help="The attack and its folder.")]) -> None:
    """Write an installable package with a working attack, its test and a suite."""
    with _exit_statuses(debug=False):
        new_plugin(name)
    _echo(f"Wrote {name}. In it: pip install -e . && pytest && harness run suite.yaml")


@new.command("suite")
def write_suite(path: Annotated[Path, typer.Argument(metavar="FILE")] = Path("suite.yaml")) -> None:
    """Write a commented suite."""
    with _exit_statuses(debug=False):
        _echo(f"Wrote {new_suite(path)}. Try it with `harness run`.")


cache = typer.Typer(invoke_without_command=True, rich_markup_mode=None)
app.add_typer(cache, name="cache")


@cache.callback()
def show_cache(context: typer.Context) -> None:
    """Show what the cache holds, or prune it."""
    if context.invoked_subcommand is None:
        with _exit_statuses(debug=False):
            _echo(describe_cache())


@cache.command("prune")
def prune_cache(
    days: Annotated[float, typer.Option(min=0, help="Keep what was used in these last days.")] = 30,
    models: Annotated[bool, typer.Option("--models", help="Prune trained models too.")] = False,
) -> None:
    """Delete cached results that no recent run has used."""
    with _exit_statuses(debug=False):
        _echo(prune(days, models=models))
