"""The stages of a proof, on the images and classes that are still open."""

from copy import copy
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from harness import Task
from harness_bounds.branching import branch_and_bound
from harness_bounds.crown import Relaxation, objectives_at_once
from harness_bounds.hidden import refine
from harness_bounds.intervals import Bounds, outputs_of, propagate, sanitised
from harness_bounds.network import Lowered
from harness_bounds.slopes import Domains, optimised, plain

# A softmax may round two outputs that are nearer than this to a tie.
SOFTMAX_ROUNDING = 1e-5


class Verification:
    """A margin is the label's output minus a rival's, or under a target a rival's minus its own.

    An image is proved once all its margins are positive, or under a target, any of them.
    """

    def __init__(self, task: Task, lowered: Lowered) -> None:
        self.task, self.lowered, self.network = task, lowered, lowered.network
        self.needed = SOFTMAX_ROUNDING * bool(lowered.final)
        self.proved = torch.zeros_like(task.labels, dtype=torch.bool)
        # These have the open images only.
        self.rows = torch.arange(len(task.labels), device=task.labels.device)
        self.bounds = Bounds.around(task, lowered)
        self.margins = torch.full_like(self.network.outputs(self.bounds.clean), -torch.inf)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: Tensor) -> Self:
        """Some of the open images. It shares `proved` with this one."""
        part = copy(self)
        part._keep(places)
        return part

    def by_intervals(self) -> None:
        """With the last layer folded into the margins."""
        for depth in range(1, len(self.network.layers)):
            propagate(self.lowered, self.bounds, depth)
        last, (low, high) = self.network.layers[-1].span, outputs_of(self.lowered, self.bounds, -1)
        rows = self.network.by_rows[last]
        read = torch.from_numpy(rows.indices).unique().long()
        weights = torch.from_numpy(rows[:, read.numpy()].toarray()).to(low.device)
        middle, reach = ((high + low) / 2)[read].T, ((high - low) / 2)[read].T
        # A sum over the inputs of two outputs may have twice the terms.
        bias, allowance = self.network.bias[last], 2 * self.bounds.allowance[last].T
        for goal in self._goals.unique():
            own, change = (self._goals == goal).nonzero()[:, 0], weights - weights[goal]
            centre = self.task.criterion.direction * (middle[own] @ change.T + bias - bias[goal])
            spread = reach[own] @ change.abs().T + allowance[own] + allowance[own, goal, None]
            self.margins[own] = sanitised(centre - spread)
        self._settle()

    def by_crown(self, points: Tensor, tolerated: float) -> None:
        """Layer by layer, while the lines cost under `tolerated` times the margin at `points`."""
        layers, values = self.network.layers, self.network.values(points)
        for depth, layer in enumerate(layers[1:], 1):
            if not len(self):
                return
            propagate(self.lowered, self.bounds, depth)
            is_exact = depth == 1 and self.bounds.radius is None
            is_refined = not is_exact and refine(self.lowered, self.bounds, depth)
            self._leave(~self.bounds.cannot_overflow(layer.span))
            if is_refined and depth < len(layers) - 2:
                margin, hoped = self._at_best(values[:, self.rows], layer.span.stop)
                self._leave(margin - hoped > tolerated * margin)
        self.by_slopes(0)

    def by_slopes(self, steps: int) -> None:
        """The likeliest rival first: most often it decides whether the others matter."""
        images, rivals = self._likeliest(self.bounds.clean)
        is_first = functional.one_hot(rivals, self.margins.shape[1]).bool()
        wanted = self._open & is_first
        for _ in range(2):
            pairs = (places := wanted.nonzero())[:, 0], places[:, 1]
            found = self._bounded(*pairs, self.bounds, steps)
            self.margins[pairs] = self.margins[pairs].maximum(found)
            is_beaten = self.margins[images, rivals, None] > self.needed
            wanted = self._open & ~is_first & (is_beaten != self.task.targeted)
        self._settle()

    def by_branching(self, steps: int, budget: int) -> Tensor:
        """Gives for each image that stays open the point of its worst domain."""
        points, still_open = self.task.images.clone(), self._open
        for image, row in enumerate(self.rows.tolist()):
            rivals, left = still_open[image].nonzero()[:, 0], budget
            if self.task.targeted:
                rivals = rivals[self.margins[image, rivals].argmax(0, keepdim=True)]
            relaxation = Relaxation(self.network, self.bounds.take(1, rivals.new_tensor([image])))
            for some in rivals.split(objectives_at_once(len(self.network))):
                objective = self._objective(self._goals[image].expand_as(some), some)
                root = optimised(relaxation, Domains.unsplit(relaxation, objective), steps)
                ending = branch_and_bound(relaxation, root, self.needed, left)
                points[row], left = ending.point.view_as(points[row]), left - ending.domains
                if not ending.proved:
                    break
            self.proved[row] = ending.proved
        self._leave(self.proved[self.rows])
        return points[self.rows]

    @property
    def _goals(self) -> Tensor:
        return self.task.goals[self.rows]

    @property
    def _open(self) -> Tensor:
        return ~(self.margins > self.needed).scatter_(1, self._goals[:, None], True)

    def _keep(self, places: Tensor) -> None:
        self.rows, self.margins = self.rows[places], self.margins[places]
        self.bounds = self.bounds.take(1, places)

    def _leave(self, leaving: Tensor) -> None:
        if leaving.any():
            self._keep((~leaving).nonzero()[:, 0])

    def _settle(self) -> None:
        rivals, still_open = self.margins.shape[1] - 1, self._open.sum(1)
        proved = still_open < rivals if self.task.targeted else still_open == 0
        self.proved[self.rows] = proved = proved & self.bounds.cannot_overflow()
        self._leave(proved)

    def _likeliest(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Each image, with the class other than its goal that has the largest output."""
        others = self.network.outputs(values).scatter(1, self._goals[:, None], -torch.inf)
        return torch.arange(len(self), device=others.device), others.argmax(1)

    def _at_best(self, values: Tensor, later: int) -> tuple[Tensor, Tensor]:
        """The margin at some points, and its bound if the `later` neurons were linear there."""
        known = self.bounds
        lower, upper = (torch.cat([e[:later], values[later:]]) for e in (known.lower, known.upper))
        hoped = replace(known, lower=lower, upper=upper, allowance=torch.zeros_like(lower))
        margin = -self.task.criterion[self.rows].margin(self.network.outputs(values))
        return margin, self._bounded(*self._likeliest(values), hoped, 0)

    def _bounded(self, images: Tensor, rivals: Tensor, bounds: Bounds, steps: int) -> Tensor:
        """Lower bounds on the margins of these images against these classes."""
        found, size = self.margins.new_empty(len(images)), objectives_at_once(len(self.network))
        for start in range(0, len(images), size):
            some = slice(start, start + size)
            relaxation = Relaxation(self.network, bounds.take(1, images[some]))
            objective = self._objective(self._goals[images[some]], rivals[some])
            if steps:
                domains = Domains.unsplit(relaxation, objective)
                found[some] = optimised(relaxation, domains, steps).bound
            else:
                found[some] = plain(relaxation, objective)
        return found

    def _objective(self, goals: Tensor, rivals: Tensor) -> Tensor:
        """The margins, as columns of coefficients on the outputs."""
        goal, rival = (functional.one_hot(each, self.margins.shape[1]) for each in (goals, rivals))
        return (self.task.criterion.direction * (rival - goal)).T.float()
