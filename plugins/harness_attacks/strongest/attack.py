"""`strongest`: finds the surrogate that works best on this model, and runs the stages on it."""

import math

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness import Task, attack
from harness_attacks.adaptive.oracle import Oracle
from harness_attacks.adaptive.surrogates import Surrogate, working_surrogates
from harness_attacks.diagnosis import Adaptation, Diagnosis
from harness_attacks.square import random_search
from harness_attacks.strongest import stages
from harness_attacks.strongest.ascent import ascend
from harness_attacks.strongest.incumbents import Incumbents
from harness_attacks.strongest.stages import FEWEST_ROWS, Stage

# The surrogates are compared on this many images.
PILOT_IMAGES = 32
# Bounds the memory of a run, in which an image may appear once for each class.
MOST_PIXELS = 2**23
# Square wins its trial if it gains this share of the margin on this many images.
CLEAR_GAIN, FEWEST_GAINS = 0.01, 2
# Fewer images than this, broken by Square, are no evidence against the gradients.
FEWEST_TO_DOUBT = 4
NO_GRADIENT = "no view of the model gives a gradient"
SQUARE = "square"


@attack(other_threats=True, gradient=False, strong=True, counts=["effort"], passes=300)
def strongest(task: Task, *, effort: PositiveInt = 1) -> Tensor:
    """The default attack: adapts to the model and needs no tuning. `effort` buys more search."""
    oracle = Oracle(task)
    incumbents, surrogates = Incumbents(task, oracle), working_surrogates(task, oracle)
    incumbents.offer("clean", incumbents.nearest(), task.images)
    surrogate, adaptations = _choose(incumbents, surrogates)
    for count in range(effort):
        if surrogate:
            for stage in stages.ROUND if count else stages.OPENING + stages.ROUND:
                _run(incumbents, surrogate, stage)
        adaptations += _search_without_gradients(incumbents, has_gradient=surrogate is not None)
    diagnosis = Diagnosis(
        adaptations=(*oracle.adaptations, *adaptations),
        broken_by=incumbents.broken_by,
        stage_per_image=tuple(incumbents.stage_per_image),
        gradient_free_stages=(SQUARE,),
        hampered=_why_hampered(incumbents, surrogate),
    )
    task.notes.update(diagnosis.as_notes())
    return incumbents.best


def _run(incumbents: Incumbents, surrogate: Surrogate, stage: Stage) -> None:
    task = incumbents.task
    ascent = stage.ascent.under_l2() if task.threat.name == "l2" else stage.ascent
    at_once = max(MOST_PIXELS // task.images[0].numel(), 1)
    incumbents.broken_by.setdefault(stage.name, 0)
    for rows, aims in stage.runs(incumbents):
        for part in torch.arange(len(rows), device=rows.device).split(at_once):
            if len(part := part[~incumbents.broken[rows[part]]]):
                aimed = None if aims is None else aims[part]
                search = ascend(incumbents, surrogate, ascent, rows[part], aimed)
                incumbents.take(stage.name, rows[part], search)


def _choose(
    incumbents: Incumbents, surrogates: list[Surrogate]
) -> tuple[Surrogate | None, list[Adaptation]]:
    """The surrogate whose short search does best on the real model, image by image."""
    if not surrogates:
        return None, [Adaptation(code="no-gradient", why=NO_GRADIENT)]
    task, rows = incumbents.task, _spaced(incumbents.nearest(), PILOT_IMAGES)
    chosen, how = surrogates[0], ""
    if len(surrogates) > 1 and len(rows):
        pilot = stages.SCOUT._replace(runs=lambda _: iter([(rows, None)]))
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


def _search_without_gradients(incumbents: Incumbents, has_gradient: bool) -> list[Adaptation]:
    """A short trial of Square, and the full search if it shows that the gradients mislead."""
    task, adaptations = incumbents.task, []
    if not incumbents.remaining or (has_gradient and task.model.random):
        return []

    def search(rows: Tensor, queries: int) -> None:
        incumbents.take(SQUARE, rows, random_search(task, incumbents.oracle, rows, queries))

    if has_gradient:
        # Where gradients mislead, so does the order that they gave: try far images too.
        order, half = incumbents.nearest(), FEWEST_ROWS // 2
        rows = torch.cat([order[:half], _spaced(order[half:], half)])
        before = incumbents.margins[rows]
        search(rows, stages.SQUARE_TRIAL_QUERIES)
        ahead = int((incumbents.margins[rows] > before + CLEAR_GAIN * before.abs()).sum())
        if ahead < FEWEST_GAINS and not incumbents.broken[rows].any():
            return []
        why = f"a short Square search beat the gradients on {ahead} of {len(rows)} images"
        adaptations.append(Adaptation(code="full-square", why=why))
    for stage in stages.SQUARE_STAGES:
        count = stages.share_of(incumbents, stage.share if has_gradient else 1)
        if len(rows := incumbents.nearest()[:count]):
            search(rows, stage.queries)
    return adaptations


def _why_hampered(incumbents: Incumbents, surrogate: Surrogate | None) -> str | None:
    if not incumbents.remaining:
        return None
    if surrogate is None:
        return NO_GRADIENT
    broken = incumbents.broken_by
    without = broken.get(SQUARE, 0)
    if without >= max(FEWEST_TO_DOUBT, sum(broken.values()) - without - broken["clean"]):
        return "random search broke more images than the gradients did"
    return None


def _spaced(rows: Tensor, count: int) -> Tensor:
    return rows[:: max(math.ceil(len(rows) / count), 1)]
