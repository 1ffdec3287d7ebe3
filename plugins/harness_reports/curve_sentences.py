"""One curve of a verdict in words, for the headline and for its own section alike."""

from collections.abc import Iterator

from harness.reporting import Board, points, some
from harness_reports.verdict import Course, Curve

HEADLINES = {
    Course.NO_FIGURE: "No checkpoint of {name} has an attacked figure here",
    Course.ALL_BROKEN: "No checkpoint of {name}{with_figure} withstands this budget",
    Course.ONE_FIGURE: "Of {name} only {best} has a figure",
    Course.FLAT: "The checkpoints of {name}{with_figure} are level",
    Course.UNORDERED: "The best file of {name}{with_figure} {is_} {best}",
    Course.END_UNKNOWN: "{name} {peaks} at {best} among the checkpoints with a figure",
    Course.ENDS_AT_PEAK: "{name} {ends} at its peak{among}",
    Course.FALLS: "{name} {peaks} at {best}{among}, and its {last} is {fall} points lower",
}


def headline(curve: Curve) -> str:
    (best, score), last = curve.best, curve.last
    is_whole = len(curve.judged) == len(curve.places)
    is_sure = (score.strong or score.exact) and not score.doubts
    return HEADLINES[curve.course].format(
        name=curve.name,
        best=best.checkpoint,
        is_="is" if is_sure else "appears to be",
        peaks="peaks" if is_sure else "appears to peak",
        ends="ends" if is_sure else "appears to end",
        last=_last(curve),
        fall=last and points(score.lead_over(last.score)),
        with_figure="" if is_whole else " with a figure",
        among="" if is_whole else " among the checkpoints with a figure",
    )


def beside_the_best(curve: Curve) -> Iterator[str]:
    """What follows a sentence that gives the best checkpoint's figure."""
    last = curve.last
    if curve.tied and curve.course is not Course.FLAT:
        yield f"It is level with {some([row.checkpoint for row, _ in curve.tied])}."
    if last and curve.course in (Course.FALLS, Course.END_UNKNOWN):
        figure = last.score.text + last.score.mark if last.score.status == "ok" else "no figure"
        yield f"The {_last(curve)}, {last.row.checkpoint}, has {figure}."


def summary(curve: Curve, board: Board) -> str:
    (best, score), parts = curve.best, [f"{headline(curve)}."]
    if curve.course not in (Course.NO_FIGURE, Course.ALL_BROKEN):
        share = "resists its target on" if board.targeted else "has a robust accuracy of"
        figure = (
            f"{score.text}{' of the images' * board.targeted}{' (doubted)' * bool(score.doubts)}"
        )
        parts += [f"{best.checkpoint} {share} {figure}, with {best.clean} clean."]
        parts += beside_the_best(curve)
        if score.value and not (score.strong or score.exact):
            parts.append("No strong attack is behind the best figure, so it may be far too high.")
    if curve.is_picked:
        parts.append("A best that was picked on these images is likely lower on others.")
    if curve.judged and (missing := len(curve.places) - len(curve.judged)):
        parts.append(f"There is no figure for {missing} of the {len(curve.places)} checkpoints.")
    return " ".join([*parts, best.order_notice.replace("`", "")]).strip()


def _last(curve: Curve) -> str:
    """A file without a number, such as `final.pt`, may be later still."""
    is_numbered = all(row.number is not None for row, _ in curve.places)
    return "last checkpoint" if is_numbered else "last numbered checkpoint"
