"""What changed between two runs, and which of their figures still mean the same."""

from collections.abc import Iterator, Mapping
from pathlib import PureWindowsPath
from typing import Any

from harness.reporting.model_changes import changes_of_weights, family_entries
from harness.reporting.pairing import Pairing
from harness.reporting.results import Results
from harness.suite.privacy.folders import is_path

# Keys of the suite that cannot change a figure.
INCIDENTAL = ("name", "reports", "metrics", "expect")
# Parts of the set-up that the keys of the models depend on.
BEHIND_MODELS = ("seed", "data", "models", "versions", "hardware")


def set_up_changes(old: Results, new: Results) -> list[str]:
    before, after = _set_up(old, new), _set_up(new, old)
    alike = all(before[key] == after[key] for key in BEHIND_MODELS)
    return [*_changes(before, after), *changes_of_weights(old, new, alike=alike)]


def changed_threats(pairing: Pairing) -> dict[str, str]:
    """The threats of one name that ask another question in the later run, each with how."""
    old, new = pairing.old, pairing.new
    before, after = _suite_beside(old, new)["threats"], _suite_beside(new, old)["threats"]

    def changes(name: str) -> Iterator[str]:
        entries = [
            {key: value for key, value in each[name].items() if key not in ("eps", "target")}
            for each in (before, after)
        ]
        yield from _changes(entries[0], entries[1], f"{name}.")
        if not _has_same_targets(pairing, name, *(e[name].get("target") for e in (before, after))):
            yield f"{name} has other targets"
        facts = [run.record["threats"][name] for run in (old, new)]
        if pairing.resizing and not all(f["of"] or f.get("scale_invariant") for f in facts):
            yield f"the budget of {name} means something else at another size ({pairing.resizing})"
        for member in old.record["threats"][name]["of"].keys() & after.keys():
            yield from changes(member)

    found = {name: "; ".join(sorted(changes(name))) for name in before if name in after}
    return {name: how for name, how in found.items() if how}


def _has_same_targets(pairing: Pairing, threat: str, old_rule: Any, new_rule: Any) -> bool:
    """By class name, on the images that the runs share."""
    if not (old_rule and new_rule):
        return not (old_rule or new_rule)
    old, new = pairing.old, pairing.new
    before, after = (r.samples.loc[r.samples["threat"] == threat, "target"] for r in (old, new))
    old_names, new_names = pairing.old_classes, new.class_names
    if before.empty or after.empty:  # With no attacked figure a run lists no images.
        seeds = {run.record["suite"]["seed"] for run in (old, new) if old_rule == "random"}
        return bool(old_rule == new_rule and old_names == new_names and len(seeds) < 2)
    pairs = zip(before.iloc[pairing.in_old], after.iloc[pairing.in_new], strict=True)
    return all(old_names[was] == new_names[now] for was, now in pairs)


def changes_of_data(old: Results, new: Results) -> Iterator[str]:
    return _changes(_choice_of_images(old, new), _choice_of_images(new, old))


def _choice_of_images(run: Results, other: Results) -> dict[str, Any]:
    suite = _suite_beside(run, other)
    return {"seed": suite["seed"], "data": suite["data"]}


def _set_up(run: Results, other: Results) -> dict[str, Any]:
    suite = {key: each for key, each in _suite_beside(run, other).items() if key not in INCIDENTAL}
    suite["models"] = family_entries(run, suite["models"])
    return {"certificates": {}} | suite | {key: run.record[key] for key in ("versions", "hardware")}


def _suite_beside(run: Results, other: Results) -> Any:
    """The run's suite, less what differs only because the other is of another release."""
    at_default = set(run.record.get("at_default", ()))

    def pruned(own: Any, theirs: Any, path: str) -> Any:
        if isinstance(own, list) and isinstance(theirs, list) and len(own) == len(theirs):
            return [pruned(each, theirs[at], f"{path}{at}.") for at, each in enumerate(own)]
        if run.record["format_version"] == 1 and _is_absolute_form(own, theirs):
            return theirs
        if not (isinstance(own, Mapping) and isinstance(theirs, Mapping)):
            return own
        return {
            key: pruned(each, theirs.get(key), f"{path}{key}.")
            for key, each in own.items()
            if key in theirs or f"{path}{key}" not in at_default
        }

    return pruned(run.record["suite"], other.record["suite"], "")


def _is_absolute_form(absolute: Any, written: Any) -> bool:
    """Format 1 made every path absolute, and does not say where the suite was."""
    if not (isinstance(absolute, str) and isinstance(written, str) and is_path(absolute)):
        return False
    parts = tuple(part for part in PureWindowsPath(written).parts if part not in ("..", "~"))
    return bool(parts) and PureWindowsPath(absolute).parts[-len(parts) :] == parts


def _changes(old: Mapping[str, Any], new: Mapping[str, Any], path: str = "") -> Iterator[str]:
    for key in {**old, **new}:
        if key not in old or key not in new:
            yield f"{path}{key}: {'added' if key in new else 'removed'}"
        elif isinstance(old[key], Mapping) and isinstance(new[key], Mapping):
            yield from _changes(old[key], new[key], f"{path}{key}.")
        elif old[key] != new[key]:
            yield f"{path}{key}: {old[key]} → {new[key]}"
