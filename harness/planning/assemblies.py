"""Puts each model of a suite together: its network, its defenses, and last its rejection."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from harness.components.configured import Configured
from harness.components.progress import doing
from harness.data.splits import Data
from harness.models.classifier import Classifier
from harness.models.guarding import guarded
from harness.models.reject import Reject
from harness.models.subject import Stack, Subject
from harness.models.thresholds import HeldOut
from harness.records.errors import InputError
from harness.suite.resolved import Suite

Order = tuple[int, ...] | None


class Assembly(NamedTuple):
    classifier: Classifier
    defenses: tuple[Configured, ...]
    stack: Stack
    # What the run's record says of its rejection.
    reject: dict[str, Any] | None
    weights_digest: str | None


def _lineage(suite: Suite, name: str) -> list[str]:
    """The entry, the one that it is taken `from`, and so on."""
    base = suite.models[name].layers.base
    return [name, *(_lineage(suite, base) if base is not None else ())]


def root_of(suite: Suite, name: str) -> str:
    """The entry that builds this model."""
    return _lineage(suite, name)[-1]


def _reject_of(suite: Suite, name: str) -> Reject | None:
    """Its own, or else that of the model that it is taken from."""
    rules = (suite.models[each].layers.reject for each in _lineage(suite, name))
    return next(filter(None, rules), None)


def reject_output(suite: Suite, root: str) -> int | None:
    """The output of this entry's network that it, or one taken from it, says to mean "reject"."""
    names = [name for name in suite.models if root_of(suite, name) == root]
    places = {rule.output for name in names if (rule := _reject_of(suite, name))}
    if len(places) > 1:
        raise InputError(
            "a network that rejects by an output can reject in no other way, and the models "
            f"{', '.join(names)} share one"
        )
    return next(iter(places), None)


def assemblies(
    suite: Suite,
    subjects: Mapping[str, Subject],
    orders: Mapping[str, Order],
    data: Data | None,
    restore: ExitStack,
    *,
    calibrated: bool = False,
) -> dict[str, Assembly]:
    """Those without a problem. Before the `data` is settled, they lack a detector or threshold."""
    found = {}
    for name in suite.models:
        if subject := subjects.get(root := root_of(suite, name)):
            with suite.blame("models", name):
                order = orders.get(root)
                found[name] = assembled(suite, name, subject, order, data, restore, calibrated)
    return found


def assembled(
    suite: Suite,
    name: str,
    subject: Subject,
    order: Order,
    data: Data | None,
    restore: ExitStack,
    calibrated: bool,
) -> Assembly:
    layers = (suite.models[each].layers for each in _lineage(suite, name))
    defenses = tuple(step for each in layers for step in each.defenses)
    with doing(f"Trying {name}"):
        reject, stack = _reject_of(suite, name), subject.stack(defenses)
        place, guard = subject.reject_place, None
        record = {"class": place} if reject else None
        if reject and place is None and data:
            held_out = None
            if share := reject.false_alarms:
                held_out = HeldOut.of(data, suite.seed, share, stack.profile.multiplications)
            guard, record = guarded(subject, stack, reject, held_out if calibrated else None)
    order = _with_reject_last(order, place, stack.profile.classes)
    last_rejects = bool(reject) and place is not None
    model = subject.classifier(defenses, restore, order, last_rejects=last_rejects, guarded=guard)
    return Assembly(model, defenses, guard or stack, record, subject.weights_digest)


def _with_reject_last(order: Order, place: int | None, width: int) -> Order:
    """`order` counts only the outputs that are classes."""
    if place is None or (order is None and place == width - 1):
        return order
    return (*(each + (each >= place) for each in order or range(width - 1)), place)
