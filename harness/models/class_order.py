"""Gives the suite one class order, and reads each model's outputs in it.

Nothing here depends on the order of the models in the suite, or on what it calls them.
"""

from collections.abc import Sequence

from harness.data.class_names import Names, agree, are_numbers, counted_from, overlap, positions
from harness.data.sources import Sources
from harness.records.errors import InputError


def names_from_models(sources: Sources, models: Sequence[Names | None]) -> Names | None:
    """The names that number the data's classes, if it takes a model to say. None is unnamed."""
    first_label = sources.selection.first_label
    named = sorted({names for names in models if names and not _renumbered(names, first_label)})
    found = sources.found_names
    if sources.stated_names or not named:
        return None
    first, disputed = named[0], not all(agree(named[0], other) for other in named)
    if found and len(found) >= len(first):
        # The folders hold every class, so an unnamed model has their order, as it does alone.
        alike = not disputed and all(models) and len(found) == len(first)
        return next((each for each in named if alike and overlap(found, each)), None)
    if disputed and not (found and all(models)):
        raise InputError(
            "the models have different class orders, and the data does not say which one its "
            "labels follow. List the classes in the labels' order in `data`, such as:\n"
            f"    class_names: {list(first[:20])}" + " and so on" * (len(first) > 20)
        )
    # Folders may go by an alias that only one of the models knows.
    return next((each for each in named if found and _covers(each, found)), first)


def output_order(
    own: Names, suite_names: Names | None, first_label: int, *, is_stated: bool
) -> tuple[int, ...] | None:
    """The model's output for each of the suite's classes, or None if they are in order already.

    Names that the suite itself states for a model must mean something to the data.
    """
    if not (suite_names and overlap(suite_names, own)):
        if numbers := _renumbered(own, first_label):
            suite_names = numbers
        elif not (is_stated and suite_names) or are_numbers(suite_names):
            return None
    if agree(suite_names, own) and overlap(suite_names, own):
        return None
    try:
        order = positions(suite_names, own)
        if len(set(order)) < len(order):
            raise InputError("two of the data's classes go by one of the model's names")
    except InputError as error:
        raise InputError(
            f"its classes do not match the data's: {error} List the data's names for its outputs, "
            "in order, in its `class_names`",
            option="class_names",
        ) from None
    return (*order, *sorted(set(range(len(own))) - set(order)))


def _renumbered(names: Names, first_label: int) -> Names | None:
    """The names in the labels' order, if they are the labels' numbers, as written or from 0."""
    return tuple(sorted(names, key=int)) if counted_from(names) in (0, first_label) else None


def _covers(names: Names, wanted: Names) -> bool:
    try:
        return bool(positions(wanted, names))
    except InputError:
        return False
