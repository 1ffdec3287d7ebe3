"""Makes an attack, with typed options, from a row of a table and the signature of its class."""

import inspect
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from harness import Number, Setting, Skip, Task, attack, require
from harness.search import decide
from harness_libraries.draws import best_over_draws
from harness_libraries.rows import Library, OptionType, Row
from harness_libraries.signatures import parameters

Fraction = Annotated[Number, Field(ge=0, le=1)]
Extent = PositiveInt | Fraction
NUDGE = 1e-3
# What the libraries call their numbers of steps and of restarts.
COUNTS = (
    *("steps", "max_iter", "max_iterations", "nb_iter", "n_queries"),
    *("restarts", "n_restarts", "nb_restarts", "nb_random_init", "binary_search_steps"),
)
RANGES: dict[str, Any] = {
    "real": Number,
    "positive": Annotated[Number, Field(gt=0)],
    "non-negative": Annotated[Number, Field(ge=0)],
    "fraction": Fraction,
    "2 or more": Annotated[int, Field(ge=2)],
    "10 or more": Annotated[int, Field(ge=10)],
    "extent": Extent | tuple[Extent, Extent],
    "mapping": dict[str, Any],
}


def component(library: Library, name: str) -> Callable[..., Tensor]:
    require(library.module, library.requirement)
    row = library.rows[name]
    signatures = {
        each: parameters(library.module, library.attacks_folder, each) for each in row.class_names
    }
    options = list(_options(library, row, signatures[row.class_names[0]]))

    def run(task: Task, **chosen: Any) -> Tensor:
        class_name = row.class_for(task.threat.name)
        given = signature.bind(task, **chosen)
        given.apply_defaults()
        arguments = _arguments(library, row, task, signatures[class_name], given.kwargs)
        runner = getattr(library.runners(), row.runner)

        def search(part: Task) -> Tensor:
            found: Tensor = runner(class_name, part, arguments)
            return found

        if row.trusts_one_draw and task.model.random:
            return best_over_draws(task, [search])
        found = search(task)
        return _past_the_boundary(task, found) if row.ends_on_boundary else found

    def check(setting: Setting) -> None:
        for need in row.needs:
            if missing := need(setting):
                raise Skip(f"{library.module}.{name} needs {missing}")

    first = inspect.Parameter("task", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=Task)
    signature = inspect.Signature([first, *options])
    run.__signature__ = signature  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in (first, *options)}
    run.__module__, run.__doc__ = library.runners.__module__, library.summary(name)
    run.__name__ = run.__qualname__ = name
    requires = {library.module: library.requirement, **row.traits.get("requires", {})}
    traits = {**row.traits, "requires": requires, "counts": COUNTS}
    return attack(norms=row.norms, goals=row.goals, check=check, **traits)(run)


def _options(library: Library, row: Row, defaults: dict[str, Any]) -> Iterator[inspect.Parameter]:
    taken = {*library.from_suite, *library.hidden, *row.from_suite, *row.hidden}
    scaled = {*library.scaled, *row.scaled, *(row.step or ())[:1]} - set(row.defaults)
    types = {**library.types, **row.types}
    for name, usual in {**defaults, **row.added}.items():
        if name in taken:
            continue
        default = row.defaults.get(name, usual)
        annotation = _type(types.get(name), default)
        if name in scaled or default is None:
            default, annotation = None, annotation | None
        yield inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
        )


def _type(declared: OptionType | None, default: Any) -> Any:
    """Unless the table says more, an option is of its default's type, and 0 only if that is."""
    if declared:
        return Literal[declared] if isinstance(declared, tuple) else RANGES[declared]
    if isinstance(default, bool | str):
        return type(default)
    if isinstance(default, int):
        return PositiveInt if default else NonNegativeInt
    if isinstance(default, float):
        return RANGES["positive" if default else "non-negative"]
    return Any


def _arguments(
    library: Library, row: Row, task: Task, accepted: dict[str, Any], chosen: dict[str, Any]
) -> dict[str, Any]:
    arguments = dict(chosen)
    for name, derive in {**library.scaled, **row.scaled}.items():
        if name in chosen and chosen[name] is None:
            arguments[name] = derive(task)
    for name, derive in {**library.from_suite, **row.from_suite}.items():
        if name in accepted and name not in row.hidden:
            arguments[name] = derive(task)
    if row.step:
        size, count = row.step
        arguments[size] = task.step_size(chosen[size], chosen[count])
    return arguments


def _past_the_boundary(task: Task, found: Tensor) -> Tensor:
    """Lengthens a perturbation by a thousandth where that wins, and its success was in doubt."""
    longer = task.images.lerp(found, 1 + NUDGE).clamp(0, 1)
    wins = task.criterion.is_met(decide(task.model.predict(longer)))
    helped = wins & ~task.confirmed(found)
    return longer.where(helped.view(-1, 1, 1, 1), found)
