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
from harness_bounds.intervals import Bounds, outputs_of, propagate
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
        self.margins = torch.full_like(self._outputs(self.bounds.clean), -torch.inf)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: Tensor) -> Self:
        """Some of the open images. It shares `proved` with this one."""
        part = copy(self)
        part._keep(places)
        return part

    def by_intervals(self) -> None:
        """With the last layer folded into the margins, and then with one backward pass."""
        for depth in range(1, len(self.network.layers)):
            propagate(self.lowered, self.bounds, depth)
        last = self.network.layers[-1].span
        low, high = outputs_of(self.lowered, self.bounds, -1)
        weights = self.network.by_rows[last]
        read = torch.from_numpy(weights.indices).unique().long()
        weights = torch.from_numpy(weights[:, read.numpy()].toarray()).to(low.device)
        middle, reach = ((high + low) / 2)[read].T, ((high - low) / 2)[read].T
        bias, allowance = self.network.bias[last], self.bounds.allowance[last].T
        for goal in self._goals.unique():
            own = (self._goals == goal).nonzero()[:, 0]
            change = self.task.criterion.direction * (weights - weights[goal])
            least = middle[own] @ change.T - reach[own] @ change.abs().T
            least += self.task.criterion.direction * (bias - bias[goal])
            self.margins[own] = least - allowance[own] - allowance[own, goal, None]
        self.margins.nan_to_num_(-torch.inf, -torch.inf)
        self._settle(~self.bounds.are_finite)

    def by_crown(self, points: Tensor, tolerated: float) -> None:
        """Layer by layer, while the lines cost less than `tolerated` times the margin at `points`.

        To see what they cost so far, the later layers are taken to be linear about those points.
        """
        layers, values = self.network.layers, self.network.values(points)
        for depth in range(1, len(layers)):
            if not len(self):
                return
            propagate(self.lowered, self.bounds, depth)
            if depth == 1 and self.bounds.radius is None:
                continue  # The intervals are exact.
            if refine(self.lowered, self.bounds, depth) and depth < len(layers) - 2:
                later, there = layers[depth].span.stop, values[:, self.rows]
                lower, upper = (
                    torch.cat([each[:later], there[later:]])
                    for each in (self.bounds.lower, self.bounds.upper)
                )
                pairs, outputs = self._likeliest(there), self._outputs(there)
                hoped = self._bounded(pairs, 0, replace(self.bounds, lower=lower, upper=upper))
                margin = -self.task.criterion[self.rows].margin(outputs)
                self._leave(margin - hoped > tolerated * margin)

    def by_slopes(self, steps: int) -> None:
        """The likeliest class first. If it is not ruled out, the others would be in vain."""
        if not len(self):
            return
        images, rivals = self._likeliest(self.bounds.clean)
        wanted = self._open
        first = torch.zeros_like(wanted).scatter_(1, rivals[:, None], True)
        for chosen in (first, ~first):
            pairs = (wanted & chosen).nonzero().unbind(1)
            self.margins[pairs] = self.margins[pairs].fmax(self._bounded(pairs, steps, self.bounds))
            wanted = self._open & (self.task.targeted != (self.margins[images, rivals, None] > self.needed))
        self._settle()

    def by_branching(self, steps: int, budget: int) -> Tensor:
        """Gives for each image that stays open the point of its worst domain."""
        points, still_open = self.task.images.clone(), self._open
        for image, row in enumerate(self.rows.tolist()):
            rivals = still_open[image].nonzero()[:, 0]
            if self.task.targeted:
                rivals = rivals[self.margins[image, rivals].argmax(0, keepdim=True)]
            bounds = self.bounds.take(1, rivals.new_tensor([image]))
            relaxation = Relaxation(self.network, bounds)
            objective = self._objective(self._goals[image].expand_as(rivals), rivals)
            root = optimised(relaxation, Domains.unsplit(relaxation, objective), steps)
            self.proved[row], point = branch_and_bound(relaxation, root, self.needed, budget)
            points[row] = point.view_as(points[row])
            from harness_bounds.slopes import K
            if K.get("show"): print(row, bool(self.proved[row]), round(float(root.bound.min()), 2), K["spent"], flush=True)
        self._leave(self.proved[self.rows])
        return points[self.rows]

    @property
    def _goals(self) -> Tensor:
        return self.task.goals[self.rows]

    @property
    def _open(self) -> Tensor:
        return ~(self.margins > self.needed).scatter_(1, self._goals[:, None], True)

    def _outputs(self, values: Tensor) -> Tensor:
        return values[self.network.layers[-1].span].T

    def _likeliest(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Each image, with the class other than its goal that has the largest output."""
        others = self._outputs(values).scatter(1, self._goals[:, None], -torch.inf)
        return torch.arange(len(self), device=others.device), others.argmax(1)

    def _keep(self, places: Tensor) -> None:
        self.rows, self.margins = self.rows[places], self.margins[places]
        self.bounds = self.bounds.take(1, places)

    def _leave(self, leaving: Tensor) -> None:
        if leaving.any():
            self._keep((~leaving).nonzero()[:, 0])

    def _settle(self, unsound: Tensor | bool = False) -> None:
        open_classes = self._open.sum(1)
        proved = open_classes < self.margins.shape[1] - 1 if self.task.targeted else open_classes == 0
        self.proved[self.rows] = proved & ~torch.as_tensor(unsound)
        self._leave(proved | unsound)

    def _bounded(self, pairs: tuple[Tensor, ...], steps: int, bounds: Bounds) -> Tensor:
        """Lower bounds on the margins of these images against these classes."""
        found, size = [self.margins.new_empty(0)], objectives_at_once(len(self.network))
        for start in range(0, len(pairs[0]), size):
            images, rivals = (each[start : start + size] for each in pairs)
            relaxation = Relaxation(self.network, bounds.take(1, images))
            objective = self._objective(self._goals[images], rivals)
            found.append(
                optimised(relaxation, Domains.unsplit(relaxation, objective), steps).bound
                if steps
                else plain(relaxation, objective)
            )
        return torch.cat(found)

    def _objective(self, goals: Tensor, rivals: Tensor) -> Tensor:
        """The margins, as columns of coefficients on the outputs."""
        goal, rival = (functional.one_hot(each, self.margins.shape[1]) for each in (goals, rivals))
        return (self.task.criterion.direction * (rival - goal)).T.float()
