"""`strongest`: finds the surrogate that works best on this model, and runs the stages on it."""

from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness import Task, Transformation, attack
from harness.search import NORMS
from harness_attacks.adaptive.oracle import Oracle
from harness_attacks.adaptive.surrogates import Surrogate, working_surrogates
from harness_attacks.diagnosis import ROUGH, Adaptation, Diagnosis
from harness_attacks.strongest.glance import GLANCE, all_broken_at_a_glance, glance
from harness_attacks.strongest.gradient_free import (
    DECISION,
    NO_GRADIENT,
    SQUARE,
    search_without_gradients,
    why_hampered,
)
from harness_attacks.strongest.incumbents import Incumbents
from harness_attacks.strongest.outsider import search_from_outside
from harness_attacks.strongest.schedules import schedule_for
from harness_attacks.strongest.selections import spaced
from harness_attacks.strongest.stages import Stage
from harness_attacks.strongest.work import work
from harness_attacks.transformations.search import search_parameters

# The surrogates are compared on this many images.
PILOT_IMAGES = 32
# Bounds the memory of a run, in which an image may appear once for each class.
MOST_PIXELS = 2**23
# A stage runs again, this often in all, while it breaks this share of the images left.
MOST_PASSES, WORTH_A_REPEAT = 3, 0.02


@attack(
    norms=tuple(NORMS),
    other_threats=True,
    transformations=True,
    gradient=False,
    metered=True,
    strong=True,
    work=work,
)
def strongest(task: Task, *, effort: PositiveInt = 1) -> Tensor:
    """The default attack: adapts to the model and needs no tuning. `effort` buys more search."""
    if isinstance(task.threat, Transformation):
        return search_parameters(task, effort)
    if task.threat.access != "gradients":
        return search_from_outside(task, effort)
    glanced = glance(task)
    if glanced is not None and task.confirmed(glanced).all():
        task.notes.update(all_broken_at_a_glance(task).as_notes())
        return glanced
    oracle = Oracle(task)
    incumbents, surrogates = Incumbents(task, oracle), working_surrogates(task, oracle)
    if not (task.model.random and surrogates):  # A lucky clean image would displace a better one.
        incumbents.offer("clean", incumbents.nearest(), task.images)
    if glanced is not None:
        rows = incumbents.nearest()
        incumbents.offer(GLANCE, rows, glanced[rows])
    surrogate, adaptations = _choose(incumbents, surrogates)
    schedule, unsettled = schedule_for(task), 0
    for count in range(effort):
        if surrogate:
            for stage in () if count else schedule.opening:
                _run(incumbents, surrogate, stage)
            unsettled = _run_until_settled(incumbents, surrogate, schedule.round_for(incumbents))
            for stage in schedule.deeper if count else ():
                unsettled += _run(incumbents, surrogate, stage)
        if surrogate and not count:
            adaptations += _check_branches(incumbents, surrogate)
        lacking = next((e.why for e in adaptations if e.code in ("no-gradient", ROUGH)), None)
        adaptations += search_without_gradients(incumbents, has_gradient=not lacking)
    diagnosis = Diagnosis(
        adaptations=(*oracle.adaptations, *adaptations),
        broken_by=incumbents.broken_by,
        stage_per_image=tuple(incumbents.stage_per_image),
        gradient_free_stages=(SQUARE, DECISION),
        unsettled=unsettled if incumbents.remaining else 0,
        hampered=why_hampered(incumbents, lacking),
    )
    task.notes.update(diagnosis.as_notes())
    return incumbents.best


def _run_until_settled(
    incumbents: Incumbents, surrogate: Surrogate, pending: Sequence[Stage]
) -> int:
    """Repeats the stages that break images. Gives how many they broke when the passes ran out."""
    for _ in range(MOST_PASSES):
        broken = [_run(incumbents, surrogate, stage) for stage in pending]
        enough = max(WORTH_A_REPEAT * incumbents.remaining, 1)
        pending = [stage for stage, count in zip(pending, broken, strict=True) if count >= enough]
        if not (pending and incumbents.remaining):
            return 0
    return sum(broken)


def _run(incumbents: Incumbents, surrogate: Surrogate, stage: Stage) -> int:
    """Gives the number of images that it broke."""
    task, before = incumbents.task, incumbents.remaining
    at_once = max(MOST_PIXELS // task.images[0].numel(), 1)
    incumbents.broken_by.setdefault(stage.name, 0)
    for rows, aims in stage.runs(incumbents):
        with incumbents.measuring_gain():
            for part in torch.arange(len(rows), device=rows.device).split(at_once):
                if len(part := part[~incumbents.broken[rows[part]]]):
                    aimed = None if aims is None else aims[part]
                    search = stage.climb(incumbents, surrogate, rows[part], aimed)
                    incumbents.take(stage.name, rows[part], search)
    return before - incumbents.remaining


def _check_branches(incumbents: Incumbents, surrogate: Surrogate) -> list[Adaptation]:
    """A model may take another branch near a boundary than on the probes."""
    rebuilt, left = incumbents.oracle.rebuilt, incumbents.best[~incumbents.broken]
    if not (rebuilt and surrogate.route == "rebuilt" and len(left)) or rebuilt.holds_at(left):
        return []
    return [Adaptation(code=ROUGH, why="the model takes branches that its rebuilt form lacks")]


def _choose(
    incumbents: Incumbents, surrogates: list[Surrogate]
) -> tuple[Surrogate | None, list[Adaptation]]:
    """The surrogate whose short search does best on the real model, image by image."""
    if not surrogates:
        return None, [Adaptation(code="no-gradient", why=NO_GRADIENT)]
    task, rows = incumbents.task, spaced(incumbents.nearest(), PILOT_IMAGES)
    chosen, how = surrogates[0], ""
    if len(surrogates) > 1 and len(rows):
        pilot = schedule_for(task).pilot._replace(runs=lambda _: iter([(rows, None)]))
        # Each gets incumbents of its own, or the first would take the easy images from the rest.
        trials = [Incumbents(task, incumbents.oracle) for _ in surrogates]
        for trial, surrogate in zip(trials, surrogates, strict=True):
            _run(trial, surrogate, pilot)
        for trial in trials:
            incumbents.offer(pilot.name, rows, trial.best[rows])
        margins = torch.stack([trial.margins[rows] for trial in trials])
        wins = (margins[:, None] > margins).sum((1, 2))
        chosen = surrogates[int(wins.argmax())]
        how = f"; it did best of {len(surrogates)} in a trial"
    adaptations = chosen.adaptations(how)
    task.notes["steering"] = chosen.fast.choices
    return chosen, adaptations
