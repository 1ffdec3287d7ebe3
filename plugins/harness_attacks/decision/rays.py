"""Rays from the clean images, and the radius at which each crosses a decision boundary.

A decision gives no score, but that radius does (Cheng et al., 2019): the search turns each ray
until the radius is the budget. No point is tried below it, where a success is only less certain.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from harness.search import ActiveSet, Box
from harness_attacks.decision.queries import Queries
from harness_attacks.draws import uniform

# A row is given up if this many times its recent progress, kept up, would not reach the budget.
OPTIMISM = 1.5
# Within this share of the budget, over the periods so far, a row goes on even without progress.
NEAR = 0.04


@dataclass(frozen=True)
class Rays:
    """One for each of `rows`. An infinite radius says that no crossing is known."""

    rows: Tensor
    # Under L∞ a value beyond ±1 moves its pixel no farther, and says how sure its sign is.
    directions: Tensor
    radii: Tensor
    # Which classes count as across, with a last column for no class.
    wanted: Tensor

    def __getitem__(self, places: Tensor) -> Self:
        return type(self)(*(each[places] for each in vars(self).values()))

    def __setitem__(self, places: Tensor, other: Self) -> None:
        for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True):
            mine[places] = theirs

    def take_nearer(self, others: Self) -> None:
        """For rays of all rows, in order: each gives way to another of its row that is nearer."""
        nearer = others[others.radii < self.radii[others.rows]]
        self[nearer.rows] = nearer


class Walk(ActiveSet):
    """One phase of the search on some rays. Its `points` are directions, scored by minus radius."""

    def __init__(self, space: "Space", rays: Rays, **state: Tensor) -> None:
        super().__init__(
            rays.directions, rays.rows, 1, radii=rays.radii, wanted=rays.wanted, **state
        )
        self.space, self._rays = space, rays
        self.offer(rays.directions, -rays.radii)

    @property
    def best_radii(self) -> Tensor:
        return -self.best_scores[self.places]

    def crosses(self, directions: Tensor, radii: Tensor, asked: Tensor | None = None) -> Tensor:
        """Whether each of a row's `directions` leads to a wanted class at the row's radius."""
        return self.space.crosses(self.rows, self.state.wanted, directions, radii, asked)

    def within(self, allowance: int, patience: int | None = None) -> Iterator[int]:
        """Steps until each row has spent `allowance` more queries.

        After every `patience` queries, a row leaves if it gains too slowly to reach the budget.
        """
        queries, state = self.space.queries, self.state
        state.judged_at, state.judged_radii = queries.spent[self.rows], self.best_radii
        state.periods = torch.zeros_like(state.radii)
        state.ends_at = (state.judged_at + allowance).clamp(max=queries.limit)
        for step in self.steps(allowance):
            yield step
            state, spent = self.state, queries.spent[self.rows]
            self.finish(queries.is_over(self.rows) | (spent >= state.ends_at))
            if patience and (due := spent >= state.judged_at + patience).any():
                radii, state.periods = self.best_radii, state.periods + due
                rate = (state.judged_radii / radii).log() / patience
                hope = OPTIMISM * rate * (state.ends_at - spent) + NEAR / state.periods
                self.finish(due & ((radii / queries.task.eps).log() > hope))
                state.judged_at = spent.where(due, state.judged_at)
                state.judged_radii = radii.where(due, state.judged_radii)

    def result(self) -> Rays:
        return Rays(self._rays.rows, self.best, -self.best_scores, self._rays.wanted)


class Space:
    """Turns directions and radii into images, and asks about them."""

    def __init__(self, queries: Queries) -> None:
        self.queries, self.task = queries, queries.task
        self.shape = self.task.images.shape[1:]
        self.is_box = self.task.threat.name == "linf"
        self.widest = 2 * self.task.threat.allows_any_image(self.shape)
        # Beyond the budget, each pixel's bound grows at its own rate. Behind a rounding or a tree's
        # thresholds they would otherwise all jump at once, and the radius would say little.
        self._rates = 0.5 + uniform(self.task, *self.shape)

    def points(self, rows: Tensor, directions: Tensor, radii: Tensor) -> Tensor:
        """`directions` has several for each row, and `radii` one."""
        clean, eps = self.task.images[rows, None], self.task.eps
        radii = radii.view(-1, 1, 1, 1, 1)
        points = torch.addcmul(clean, directions, radii)
        if self.is_box:
            box, beyond = self.task.region[rows], (radii - eps).clamp(min=0) * self._rates
            assert isinstance(box, Box)
            low, high = box.low[:, None] - beyond, box.high[:, None] + beyond
            return points.clamp_(low.clamp_(min=0), high.clamp_(max=1))
        # Clipped first, so that no length goes to pixels that cannot move.
        deltas = points.clamp_(0, 1).sub_(clean)
        lengths = torch.linalg.vector_norm(deltas, dim=(2, 3, 4), keepdim=True)
        return deltas.mul_(radii / lengths.clamp_(min=1e-12)).add_(clean).clamp_(0, 1)

    def deltas(self, rays: Rays) -> Tensor:
        """From each clean image to where its ray crosses."""
        points = self.points(rays.rows, rays.directions[:, None], rays.radii)
        return points[:, 0] - self.task.images[rays.rows]

    def classes(
        self, rows: Tensor, directions: Tensor, radii: Tensor, asked: Tensor | None = None
    ) -> Tensor:
        """As `Queries.ask` gives them."""
        if asked is None:
            asked = torch.ones_like(directions[:, :, 0, 0, 0], dtype=torch.bool)
        points = self.points(rows, directions, radii)
        return self.queries.ask(rows, points, asked, allowed=radii <= self.task.eps)

    def crosses(
        self,
        rows: Tensor,
        wanted: Tensor,
        directions: Tensor,
        radii: Tensor,
        asked: Tensor | None = None,
    ) -> Tensor:
        classes = self.classes(rows, directions, radii, asked)
        return wanted.gather(1, classes.clamp(min=0)) & (classes >= 0)
