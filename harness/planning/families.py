"""Builds the models of recipes and curves, and sees that they really are different models."""

from collections.abc import Mapping

from harness.components.progress import doing
from harness.data.splits import Data
from harness.models.building import BuiltModel
from harness.models.subject import Subject
from harness.planning.assemblies import reject_output, root_of
from harness.records.errors import InputError
from harness.storage.seeds import derive_seed
from harness.suite.checkpoint_order import runs_among
from harness.suite.resolved import Suite


def built_model(suite: Suite, name: str, data: Data) -> BuiltModel:
    """Seed 0 is the model without `seeds`, so that adding them loses no work."""
    entry, member = suite.models[name], suite.models[name].layers.member
    assert entry.builder is not None
    seed = derive_seed(suite.seed, "seed", member.seed) if member.seed else suite.seed
    with doing(f"Loading {name}"):
        built = BuiltModel.of(entry.builder, entry.setup, data, seed, reject_output(suite, name))
    if member.curve and built.model.fit:
        raise InputError(
            "a pattern's checkpoints are judged as they are. To train from each, list them in "
            "`grid: {weights: [...]}`",
            option="train",
        )
    return built


def checkpoint_of(suite: Suite, name: str) -> str | None:
    """The entry that builds this model, if that is one of a curve."""
    root = root_of(suite, name)
    return root if suite.models[root].layers.member.curve else None


def representatives(suite: Suite) -> dict[str, str]:
    """For each model on a checkpoint, the last one of its curve.

    They share their code, and the best trained one shows best whether the set-up is right.
    """
    curves: dict[str, dict[str, str]] = {}
    for name, entry in suite.models.items():
        if checkpoint_of(suite, name):
            member = entry.layers.member
            curves.setdefault(member.curve or name, {})[member.checkpoint or ""] = name
    found: dict[str, str] = {}
    for names in curves.values():
        run = runs_among(names)[-1]
        found |= dict.fromkeys(names.values(), names[run.last or run.files[-1]])
    return found


def left_on_disk(suite: Suite) -> set[str]:
    """The checkpoints that the first checks do without."""
    found = representatives(suite)
    return found.keys() - {root_of(suite, name) for name in found.values()}


def require_apart(suite: Suite, built: Mapping[str, BuiltModel]) -> None:
    """Entries that got one and the same module would all have the weights of the last."""
    first: dict[int, str] = {}
    for name, each in built.items():
        other = first.setdefault(id(each.model.network), name)
        if other != name and (each.model.fit or _weights(each) != _weights(built[other])):
            message = (
                f"it gets the very same module as '{other}', so they cannot have different "
                "weights. Have the factory make a new module on each call"
            )
            suite.file.complain(suite.origins["models", name], message)


def _weights(built: BuiltModel) -> list[object]:
    options = dict(built.builder.options)
    return [bool(built.model.fit), options.get("weights"), options.get("weights_key")]


def require_distinct_seeds(suite: Suite, subjects: Mapping[str, Subject]) -> None:
    """Copies of one model would pass for a recipe without any spread."""
    first: dict[tuple[str, str], int] = {}
    for name, subject in subjects.items():
        member, weights = suite.models[name].layers.member, subject.weights_digest
        if member.recipe and weights:
            other = first.setdefault((member.recipe, weights), member.seed)
            if other != member.seed:
                remedy = "Add `train`, or list a different checkpoint for each seed in `weights`"
                if subject.model.fit:
                    remedy = "Its training must not set a seed of its own"
                message = f"the seeds {other} and {member.seed} have the same weights. {remedy}"
                suite.file.complain(suite.origins["models", name], message)
                return
