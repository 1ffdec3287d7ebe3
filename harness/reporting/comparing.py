"""Compares two runs image by image."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from harness.records.errors import InputError
from harness.records.wording import some
from harness.reporting.boards import Score
from harness.reporting.difference import Difference
from harness.reporting.figure_changes import Shared, tested
from harness.reporting.leaderboard import leaderboards, threat_terms
from harness.reporting.matching import Match, families, family_of, matches
from harness.reporting.model_changes import unknown_weights
from harness.reporting.pairing import pair_images
from harness.reporting.redaction import to_read
from harness.reporting.results import Results
from harness.reporting.run_figures import CLEAN, Figure, RunFigures
from harness.reporting.set_up_changes import changed_threats, changes_of_data, set_up_changes

ONLY_A_SHARE = "the samples differ, and with no attack a run stores only the share over its own"


def diff(before: str | Path | Results, after: str | Path | Results) -> Difference:
    """Tests each clean, worst-case and proved accuracy for a change, corrected for their number."""
    first, second = (
        to_read(run if isinstance(run, Results) else Results.open(run)) for run in (before, after)
    )
    pairing = pair_images(first, second, changes_of_data(first, second))
    changed, terms = changed_threats(pairing), threat_terms(second)
    unchanged = {name: each for name, each in terms.items() if name not in changed}
    old = RunFigures(first, threat_terms(first) | unchanged, pairing.in_old)
    new = RunFigures(second, terms, pairing.in_new)

    def obstacle(was: Figure, now: Figure) -> str:
        if was.threat in changed:
            return f"the threat changed: {changed[was.threat]}"
        is_share = was.images is None or now.images is None
        return ONLY_A_SHARE if is_share and not pairing.is_whole else ""

    matched = list(matches(first, second))
    shared, lost, doubted = list[Shared](), list[str](), list[str]()
    # The models for each figure that is not compared, and the reason.
    left_out: dict[tuple[str, str], list[str]] = {}
    for match in matched:
        later, missing = new.figures(match.new), new.missing(match.new)
        for name, was in old.figures(match.old).items():
            now = later.get(name)
            why = obstacle(was, now or was)
            if now and not why:
                shared.append(Shared(match, name, was, now))
            if match.repeats:
                continue
            if was.threat and (why or not now):
                left_out.setdefault((name + was.basis, why), []).append(match.name)
            if name in missing:
                lost.append(f"{match.name}, {name}{was.basis}: {missing[name]}")
            if now and now.doubts and not was.doubts:
                doubted.append(f"{match.name}, {name}: {now.doubts}")
    if not lost and all(each.name == CLEAN for each in shared):
        raise InputError(
            f"the runs share no robust figure. {old.contents}, and {new.contents}. Names, budgets, "
            "norms, targets, access, queries and options must match"
            + "".join(f". Changed: {how}" for how in dict.fromkeys(changed.values()))
            + f". Not compared, since {ONLY_A_SHARE}" * any(w == ONLY_A_SHARE for _, w in left_out)
        )
    not_compared = [
        *_unmatched(first, matched),
        *(f"{some(own)}, {n}" + f", since {why}" * bool(why) for (n, why), own in left_out.items()),
        *unknown_weights(first, second),
    ]
    return Difference(
        [*set_up_changes(first, second), *pairing.changes()],
        tested(shared, new.indices),
        lost,
        doubted,
        [
            *pairing.cautions(),
            *(f"Not compared: {each}" for each in not_compared),
            *_new_doubts(first, second),
        ],
        bool(second.record["failures"]),
        [line for each in matched if not each.minor for line in _floors(each, old, new, changed)],
        None if pairing.is_whole else len(pairing),
    )


def _unmatched(old: Results, matched: Sequence[Match]) -> Iterator[str]:
    compared = {model for match in matched for model in match.old}
    for family, models in families(old).items():
        if gone := [model for model in models if model not in compared]:
            yield f"{family if len(gone) == len(models) else some(gone)}, which the later run lacks"


def _floors(
    match: Match, old: RunFigures, new: RunFigures, changed: Mapping[str, str]
) -> Iterator[str]:
    earlier = old.rows(match.old)
    for name, row in new.rows(match.new).items():
        if name in earlier and row.threat not in changed:
            scores = Score.of(earlier[name]), Score.of(row)
            if any(each.proved for each in scores):
                ends = [s.bounds + s.mark + " (no proof)" * (not s.proved) for s in scores]
                change = f"{ends[0]}, as before" if ends[0] == ends[1] else " → ".join(ends)
                yield f"{match.name}, {name}: {change}"


def _new_doubts(old: Results, new: Results) -> list[str]:
    """A figure can hold, or rise, only because it has become wrong."""

    def doubts(run: Results) -> list[tuple[str, str]]:
        rows = [each for board in leaderboards(run, None) for each in board.rows]
        names = {name: family_of(name, facts) for name, facts in run.record["models"].items()}
        return [(names[each.model], code) for each in rows for code in each.cautions]

    known = set(doubts(old))
    fresh = dict.fromkeys(each for each in doubts(new) if each not in known)
    return [f"New caution: {model}: {code}" for model, code in fresh]
