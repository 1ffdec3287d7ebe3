"""The whole plugin contract.

A hook returns `{name: component}`. A component is a function or class, or the text
`"module:name"`, which is imported only when a suite uses it. A function's keyword-only
parameters are its options.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pluggy

hookspec = pluggy.HookspecMarker("harness")
hookimpl = pluggy.HookimplMarker("harness")


@dataclass(frozen=True)
class Lazy:
    """A component made on demand, as from a table. `unavailable` says why it cannot be used."""

    summary: str
    load: Callable[[], Any]
    unavailable: str | None = None


Reference = str | Lazy | Callable[..., Any]
Offer = Mapping[str, Reference]


class Hooks:
    @hookspec
    def harness_datasets(self) -> Offer:
        """`dataset(*, options) -> Dataset`"""
        raise NotImplementedError

    @hookspec
    def harness_models(self) -> Offer:
        """`model(data: Data, *, options) -> nn.Module | Model`"""
        raise NotImplementedError

    @hookspec
    def harness_defenses(self) -> Offer:
        """`defense(model: nn.Module, *, options) -> nn.Module`, marked with `@defense`"""
        raise NotImplementedError

    @hookspec
    def harness_detectors(self) -> Offer:
        """`detector(images: Tensor, model: Readout, *, options) -> Tensor`, high if suspect"""
        raise NotImplementedError

    @hookspec
    def harness_threats(self) -> Offer:
        """Subclasses of `Threat`, whose fields are their options."""
        raise NotImplementedError

    @hookspec
    def harness_attacks(self) -> Offer:
        """`attack(task: Task, *, options) -> Tensor`, marked with `@attack`"""
        raise NotImplementedError

    @hookspec
    def harness_certificates(self) -> Offer:
        """`certificate(task: Task, *, options) -> Proof`, marked with `@certificate`"""
        raise NotImplementedError

    @hookspec
    def harness_measures(self) -> Offer:
        """Distance measures between classes, called by the analysis that names them."""
        raise NotImplementedError

    @hookspec
    def harness_analyses(self) -> Offer:
        """Subclasses of `Analysis`, whose fields are their options."""
        raise NotImplementedError

    @hookspec
    def harness_sections(self) -> Offer:
        """`sections(results: Results) -> Iterable[Section]`, for every report to show"""
        raise NotImplementedError

    @hookspec
    def harness_reports(self) -> Offer:
        """`report(results: Results, sections: list[Section], folder: Path, *, options)`"""
        raise NotImplementedError

    @hookspec
    def harness_defaults(self) -> Mapping[str, Sequence[str]]:
        """The `attacks` of a suite that names none; the `analyses` and `reports` of every run.

        Also the `source_for_objects` and `builder_for_objects` that `harness.evaluate` uses.
        """
        raise NotImplementedError
