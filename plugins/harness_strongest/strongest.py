"""`strongest`: short searches on every image, then long ones where they can change the answer."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness import Task, attack
from harness_strongest import square
from harness_strongest.ascent import Recipe, ascend
from harness_strongest.guides import Gauge, Guide, note_adaptation, probes_for, working_guides
from harness_strongest.standings import Standings

# A batch this small costs little more than a batch of one.
FEWEST_ROWS = 16
PILOT_IMAGES = 32
MOST_REPEATS = 3
# Bounds the memory of a run, in which an image may appear once for each class.
MOST_PIXELS = 2**23

SCOUT = Recipe(steps=14, start="clean", softness=0.45, step=1.5)
SECOND_LOOK = Recipe(steps=24, start="random", softness=0.25, noise=0.4)
SURVEY = Recipe(steps=14, start="random", softness=0.4)
# Each round's recipe, and its rows as a share of the images still standing.
ROUNDS = (
    (Recipe(steps=40, start="random", softness=0.35, step=1.5, momentum=0, fade=1), 1 / 2),
    (Recipe(steps=30, start="borrowed", softness=0.15, step=1), 1 / 2),
    (Recipe(steps=40, start="random", softness=0.03, step=1.5, noise=0.3), 1 / 3),
    (Recipe(steps=100, start="random", softness=0.2, step=1, noise=0.5, fade=1), 1 / 4),
    (Recipe(steps=100, start="random", softness=0.6, noise=0.5, momentum=0), 1 / 5),
    (Recipe(steps=50, start="best", softness=0.15, step=0.7, noise=0.2), 1 / 5),
)
POLISH = Recipe(steps=40, start="best", softness=0.03, step=0.3, temperature=0, exact=True)
SQUARE_TRIAL, SQUARE_SHORT, SQUARE_LONG = 300, 1000, 5000


@attack(norms=["linf", "l2"], gradient=False, strong=True, counts=["effort"], passes=300)
def strongest(task: Task, *, effort: PositiveInt = 1) -> Tensor:
    """The default attack: adapts to the model and needs no tuning. `effort` buys more search."""
    probes = probes_for(task)
    standings = Standings(task, Gauge(task, probes))
    task.notes.update(broken_by={}, gradient_free_stages=["square"])
    guides = working_guides(task, standings.gauge.scores, probes)
    with _stage(standings, "clean"):
        standings.offer(standings.nearest(), task.images)
    with _stage(standings, "scout"):
        guide = _choose(standings, guides)
    if guide:
        _scout(standings, guide)
    for _ in range(effort):
        if guide:
            _restart(standings, guide)
        _search_without_gradients(standings, has_gradient=guide is not None)
    task.notes["stage_per_image"] = standings.broken_by
    if standings.remaining and (reason := _why_hampered(task, guide)):
        task.notes["hampered"] = reason
    return standings.best


def _why_hampered(task: Task, guide: Guide | None) -> str | None:
    """Why the images that are left may have met only a search without gradients."""
    if guide is None:
        return "no view of the model gives a gradient"
    broken = task.notes["broken_by"]
    without = broken.get("square", 0)
    if without >= max(FEWEST_ROWS // 4, sum(broken.values()) - without - broken["clean"]):
        return "random search broke more images than the gradients did"
    return None


@contextmanager
def _stage(standings: Standings, name: str) -> Iterator[None]:
    standings.stage, before = name, standings.remaining
    yield
    counts = standings.task.notes["broken_by"]
    counts[name] = counts.get(name, 0) + before - standings.remaining


def _run(
    standings: Standings, guide: Guide, recipe: Recipe, rows: Tensor, aims: Tensor | None = None
) -> None:
    task = standings.task
    at_once = max(MOST_PIXELS // task.images[0].numel(), 1)
    for part in torch.arange(len(rows), device=rows.device).split(at_once):
        if len(part := part[~standings.broken[rows[part]]]):
            aimed = None if aims is None else aims[part]
            found = ascend(standings, guide, _for_norm(task, recipe), rows[part], aimed)
            standings.offer(rows[part], found)


def _for_norm(task: Task, recipe: Recipe) -> Recipe:
    """An L2 budget can move a few pixels far, so the runs that explore must look further."""
    if task.norm.name == "linf":
        return recipe
    if recipe.softness < 0.3:
        return replace(recipe, noise=2 * recipe.noise)
    return replace(recipe, softness=1.6 * recipe.softness, overreach=1.0)


def _spaced(rows: Tensor, count: int) -> Tensor:
    return rows[:: max(math.ceil(len(rows) / count), 1)]


def _choose(standings: Standings, guides: list[Guide]) -> Guide | None:
    """The guide whose short search does best on the real model, image by image."""
    task = standings.task
    rows = _spaced(standings.nearest(), PILOT_IMAGES)
    if not guides:
        note_adaptation(task, "no-gradient", "no view of the model gives a gradient")
        return None
    chosen, how = guides[0], ""
    if len(guides) > 1 and len(rows):
        # Each gets standings of its own, or the first would take the easy images from the rest.
        trials = [Standings(task, standings.gauge) for _ in guides]
        for trial, guide in zip(trials, guides, strict=True):
            _run(trial, guide, SCOUT, rows)
        margins = torch.stack([each.margins.where(~each.broken, math.inf)[rows] for each in trials])
        for trial in trials:
            standings.offer(rows, trial.best[rows])
        wins = (margins[:, None] > margins).sum((1, 2))
        chosen, how = guides[int(wins.argmax())], f"; it did best of {len(guides)} in a trial"
    chosen.note(task, how)
    task.notes["steering"] = chosen.fast.choices
    return chosen


def _scout(standings: Standings, guide: Guide) -> None:
    """Breaks the easy images, and learns how near each class comes for the rest."""
    with _stage(standings, "scout"):
        _run(standings, guide, SCOUT, standings.nearest())
        _run(standings, guide, SECOND_LOOK, standings.nearest())
    if standings.task.targeted:
        return
    with _stage(standings, "survey"):
        rows = standings.nearest()
        rivals = standings.rivals(rows, 9)
        # The nearest images try nine classes, the farthest one.
        place = torch.arange(len(rows), device=rows.device)[:, None]
        rank = torch.arange(1, rivals.shape[1] + 1, device=rows.device)
        tried = place < (len(rows) / rank).clamp(min=FEWEST_ROWS)
        _run(standings, guide, SURVEY, rows[:, None].expand_as(rivals)[tried], rivals[tried])


def _restart(standings: Standings, guide: Guide) -> None:
    with _stage(standings, "restarts"):
        for recipe, share in ROUNDS:
            count = max(math.ceil(share * standings.remaining), FEWEST_ROWS)
            for _ in range(MOST_REPEATS):
                rows, aims = standings.most_promising(count)
                _run(standings, guide, recipe, rows, aims)
                # An image that falls only on its place in the far half shows the cut was too soon.
                near, far = rows[: count // 2], rows[count // 2 :]
                if not standings.broken[far[~torch.isin(far, near)]].any():
                    break
                count = min(2 * count, max(standings.remaining, FEWEST_ROWS))
    with _stage(standings, "polish"):
        for _ in range(MOST_REPEATS):
            rows = standings.nearest()[: max(standings.remaining // 8, FEWEST_ROWS)]
            _run(standings, guide, POLISH, rows)
            if not standings.broken[rows].any():
                break


def _search_without_gradients(standings: Standings, has_gradient: bool) -> None:
    """A short trial of Square, and the full search if it shows that the gradients mislead."""
    task = standings.task
    if not standings.remaining or (has_gradient and task.model.random):
        return
    with _stage(standings, "square"):
        if has_gradient:
            # Where gradients mislead, so does the order that they gave: try far images too.
            order, half = standings.nearest(), FEWEST_ROWS // 2
            rows = torch.cat([order[:half], _spaced(order[half:], half)])
            before = standings.margins[rows]
            after = square.search(standings, rows, SQUARE_TRIAL)
            ahead = int((after > before + 0.01 * before.abs()).sum())
            if ahead < 2 and not standings.broken[rows].any():
                return
            why = f"a short Square search beat the gradients on {ahead} of {len(rows)} images"
            note_adaptation(task, "full-square", why)
        for steps, share in (SQUARE_SHORT, 1), (SQUARE_LONG, 1 / 4 if has_gradient else 1):
            count = max(math.ceil(share * standings.remaining), FEWEST_ROWS)
            if len(rows := standings.nearest()[:count]):
                square.search(standings, rows, steps)
