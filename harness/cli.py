"""The `harness` command. Heavy imports wait until a command needs them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import harness
from harness.errors import InputError, describe
from harness.registry import KINDS, Registry

app = typer.Typer(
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
Debug = Annotated[bool, typer.Option("--debug", help="Show the traceback of every failure.")]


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
        typer.echo(str(error), err=True)
        raise typer.Exit(2) from None
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command goes on from the last finished unit.", err=True)
        raise typer.Exit(130) from None
    except Exception as error:
        logger.debug("The program failed", exc_info=True)
        typer.echo(f"Failed: {describe(error)} (--debug shows the traceback)", err=True)
        raise typer.Exit(3) from None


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
    debug: Debug = False,
) -> None:
    """Run a suite and write its tables and report."""
    with _exit_statuses(debug):
        results = harness.run(suite, out=out, overrides=settings or (), fresh=fresh)
        from harness.terminal import show_results

        show_results(results)
    raise typer.Exit(results.exit_status)


@app.command()
def check(suite: SuiteName, settings: Settings = None, debug: Debug = False) -> None:
    """List every problem in a suite, without training or attacking."""
    with _exit_statuses(debug):
        outline = harness.check(suite, overrides=settings or ())
        for pairing, reason in outline.skipped.items():
            typer.echo(f"Skipped: {', '.join(pairing)}: {reason}")
        typer.echo(f"{suite} is fine. Attack runs: {len(outline.trials)}.")


@app.command("list")
def list_components() -> None:
    """List the installed components and the shipped suites."""
    from harness.shipped import shipped_suites

    with _exit_statuses(debug=False):
        registry = Registry()
        for kind in KINDS:
            typer.secho(kind, bold=True)
            for each in registry.components(kind):
                typer.echo(f"  {each.name:<20} {each.plugin:<15} {each.summary}")
        typer.secho("suites", bold=True)
        typer.echo("".join(f"  {name}\n" for name in shipped_suites()), nl=False)
        for plugin, reason in registry.broken.items():
            typer.echo(f"The plugin '{plugin}' failed to load: {reason}", err=True)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The output folder of a run.")],
    debug: Debug = False,
) -> None:
    """Write a run's reports again from its stored results."""
    with _exit_statuses(debug):
        for path in harness.report(folder):
            typer.echo(f"Report: {path.resolve()}")


@app.command()
def diff(
    before: Annotated[Path, typer.Argument(metavar="DIR", help="The earlier run.")],
    after: Annotated[Path, typer.Argument(metavar="DIR", help="The later run.")],
    debug: Debug = False,
) -> None:
    """Compare two runs image by image. Exits 1 on a significant drop."""
    with _exit_statuses(debug):
        difference = harness.diff(before, after)
    typer.echo(difference.text)
    raise typer.Exit(difference.exit_status)
