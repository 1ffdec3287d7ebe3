"""What changed in the models between two runs, with a recipe or a curve as one entry."""

from collections.abc import Iterator, Mapping
from typing import Any

from harness.records.wording import some
from harness.reporting.matching import Models, families, family_of, is_curve
from harness.reporting.results import Results

DIGITS = 8


def family_entries(run: Results, entries: Mapping[str, Any]) -> dict[str, Any]:
    """The suite's `entries` for the models, joined again into those of their families."""
    facts, joined = run.record["models"], {}
    for family, models in families(run).items():
        own = [entries[name] for name in models]
        entry = {key: value for key, value in own[0].items() if key != "member"}
        if family not in models and (base := entry.get("from", "")) in facts:
            entry["from"] = family_of(base, facts[base])
        if is_curve(models):
            entry.pop("weights", None)
        elif any(each.get("weights") != entry.get("weights") for each in own):
            entry["weights"] = ", ".join(sorted(str(each["weights"]) for each in own))
        seeds = sorted(each["seed"] for each in models.values() if "recipe" in each)
        joined[family] = entry | {"seeds": ", ".join(map(str, seeds)) or "none"}
    return joined


def changes_of_weights(old: Results, new: Results, *, alike: bool) -> Iterator[str]:
    """`alike` says that the runs' suites and machines cannot explain another key of a model."""
    for family, before, after in _in_both(old, new):
        if is_curve(before) or is_curve(after):
            for how, ours, theirs in (("added", after, before), ("removed", before, after)):
                labels = [own.get("checkpoint") for name, own in ours.items() if name not in theirs]
                if any(labels):
                    yield f"models.{family}: checkpoints {how}: {some(labels)}"
        # A model's key also covers its defenses' code and the files that it reads.
        keys = ["weights_digest", *["fingerprint"] * (alike and _keys_compare(old, new))]
        found = (_other_weights(before, after, key) for key in keys)
        if not _is_unkeyed(before, after) and (change := next(filter(None, found), "")):
            yield f"models.{family}.weights or code: {change}"


def unknown_weights(old: Results, new: Results) -> Iterator[str]:
    """The models of which nothing shows whether they changed, with the reason."""
    both = list(_in_both(old, new))
    if unkeyed := [family for family, *sides in both if _is_unkeyed(*sides)]:
        yield f"the weights and code of {some(unkeyed)}, since they cannot be keyed"
    facts = [each for run in (old, new) for each in run.record["models"].values()]
    if not (_keys_compare(old, new) or all("weights_digest" in each for each in facts)):
        yield "the models' weights and code, since a run is from an earlier release"


def _in_both(old: Results, new: Results) -> Iterator[tuple[str, Models, Models]]:
    later = families(new)
    return ((name, own, later[name]) for name, own in families(old).items() if name in later)


def _is_unkeyed(*sides: Models) -> bool:
    return any(each.get("weights_digest", "") is None for own in sides for each in own.values())


def _keys_compare(old: Results, new: Results) -> bool:
    """A model's key depends on the format, and on the images and classes that it was tried on."""
    return old.record["format_version"] == new.record["format_version"] and all(
        old.record["data"][key] == new.record["data"][key] for key in ("fingerprint", "class_names")
    )


def _other_weights(old: Models, new: Models, key: str) -> str:
    if not all(key in facts for each in (old, new) for facts in each.values()):
        return ""
    if is_curve(old) or is_curve(new):
        shared = [name for name in old if name in new]
        return some(
            [new[name]["checkpoint"] for name in shared if old[name][key] != new[name][key]]
        )
    before, after = ({str(facts[key])[:DIGITS] for facts in each.values()} for each in (old, new))
    if before <= after or after <= before:  # At most it gained or lost seeds.
        return ""
    return " → ".join(some(sorted(each)) for each in (before - after, after - before))
