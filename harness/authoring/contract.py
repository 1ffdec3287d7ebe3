"""What every attack must do, checked on a small model under each threat that it declares."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pytest
import torch
from torch import Tensor, nn

from harness.authoring.lighting import Lighting
from harness.components.configured import Configured, configure, options_model
from harness.components.options import Context
from harness.components.registry import Component, Registry
from harness.data.splits import Data, Split
from harness.judging.criteria import decide
from harness.judging.judge import admit
from harness.models.classifier import Classifier
from harness.records.errors import Rejected, describe
from harness.search.attempts import Attempt
from harness.search.task import Task
from harness.search.traits import Setting, attack_traits, reason_to_skip
from harness.storage.contents import contents_of
from harness.storage.seeds import seeded
from harness.threats.norms import NORMS
from harness.threats.threat import Threat

BUDGETS = {"linf": 0.1, "l2": 1.0, "l1": 8.0, "l0": 16.0}
CLASSES, SIDE, IMAGES = 10, 12, 12
LIGHTING, QUERIES = Lighting(eps=(0.5,)), 20


class Contract:
    def __init__(
        self,
        attack: str | Callable[..., Any],
        options: dict[str, Any],
        threats: Sequence[Threat] = (),
    ) -> None:
        if isinstance(attack, str):
            self.attack = configure("attacks", {"use": attack, **options}, Context(Registry()))
        else:
            component = Component(attack.__name__, "test", attack)
            self.attack = Configured(component, attack, options_model(attack)(**options))
        self.traits = attack_traits(self.attack)
        balls = (NORMS[each] for each in self.traits.norms if each in NORMS)
        usual: list[Threat] = [type(each)(eps=(BUDGETS[each.name],)) for each in balls]
        self.threats = threats or usual + [LIGHTING] * self.traits.transformations
        with seeded(0):
            # Some pixels sit on the edges of the box, as in real images.
            pool = (torch.rand(400, 3, SIDE, SIDE) * 1.2 - 0.1).clamp(0, 1)
            layers = nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Flatten()
            last = nn.Linear(4 * (SIDE - 2) ** 2, CLASSES)
        module = nn.Sequential(*layers, last).requires_grad_(False)
        assert last.bias is not None
        last.weight.mul_(20)
        last.bias.sub_(module(pool).mean(0))
        self.model = Classifier.of(module, pool)
        pixels, labels = pool.numpy(), decide(self.model.predict(pool)).numpy()
        train = Split(pixels[IMAGES:], labels[IMAGES:])
        self.data = Data(Split(pixels[:IMAGES], labels[:IMAGES]), lambda: train)

    def budget_and_bounds(self) -> None:
        for task in self._tasks():
            self._admitted(task)
            if self.traits.metered:
                self._under_a_query_limit(task)

    def inputs_untouched(self) -> None:
        for task in self._tasks():
            before = task.images.clone(), task.goals.clone(), weights_digest(self.model)
            self._propose(task)
            require(torch.equal(task.images, before[0]), "it changed task.images in place")
            require(torch.equal(task.goals, before[1]), "it changed the labels in place")
            require(not self.model.module.training, "it put the model in train mode")
            require(weights_digest(self.model) == before[2], "it changed the model's weights")

    def same_seed(self) -> None:
        for task in self._tasks():
            same = torch.equal(self._admitted(task), self._admitted(task))
            require(same, "two runs with one seed differ; draw from task.generator")

    def targeted(self) -> None:
        for task in self._tasks(goals=["targeted"]):
            found = task.threat.images_of(self._admitted(task), task.images)
            before, after = (
                task.criterion.margin(self.model.predict(images)) for images in (task.images, found)
            )
            # An attack on the labels also lifts the target, by lowering the leader, but less often.
            nearer, farther = (after > before).sum(), (after < before).sum()
            require(bool(nearer > 2 * farther), "its images are no nearer to task.targets")

    def batch_of_one(self) -> None:
        for task in self._tasks():
            self._admitted(task[:1])

    def _tasks(self, goals: list[str] | None = None) -> Iterator[Task]:
        labels, ran, reason = torch.tensor(self.data.test.labels), False, None
        for given in self.threats:
            for goal in goals or list(self.traits.goals)[:1]:
                targets = (labels + 1) % CLASSES if goal == "targeted" else None
                rule = "next" if goal == "targeted" else None
                threat = given.model_copy(update={"target": rule})
                setting = Setting(self.model, threat, self.data, targets, self.attack.options)
                if not (reason := reason_to_skip(self.attack, setting)):
                    ran = True
                    eps = threat.eps[-1] if self.traits.kind == "budgeted" else float("inf")
                    images = self.data.test.take()
                    yield Task(self.model, images, labels.clone(), targets, threat, eps)
        require(bool(self.threats), "it names no norm ball: give the kit a threat with a budget")
        if not ran:
            pytest.skip(str(reason))

    def _propose(self, task: Task) -> Any:
        data = self.data if self.traits.reads_data else None
        with seeded(1):
            found = self.attack(
                replace(task, generator=torch.Generator().manual_seed(2), data=data)
            )
        return found(task.threat.eps[-1]) if self.traits.kind == "scalable" else found

    def _admitted(self, task: Task) -> Tensor:
        eps = float("inf") if self.traits.kind == "minimal" else task.threat.eps[-1]
        try:
            proposed = self._propose(replace(task, images=task.images.clone()))
            return admit(proposed, task.images, task.threat, eps)
        except Rejected as rejection:
            raise AssertionError(f"under {task.threat.name}, {rejection}") from None

    def _under_a_query_limit(self, task: Task) -> None:
        """As a run would: on a whole chunk, with no more of the model than its outputs."""
        require(not self.traits.gradient, "it is `metered`, so it must declare `gradient=False`")
        access = "scores" if task.threat.access == "gradients" else task.threat.access
        threat = task.threat.model_copy(update={"access": access, "queries": QUERIES})
        attempt = Attempt(
            attack=self.attack,
            kind=self.traits.kind,
            libraries=(),
            images=task.images.numpy(),
            labels=task.labels.numpy(),
            targets=None if task.targets is None else task.targets.numpy(),
            rows=np.arange(len(task.images)),
            threat=threat,
            seed=1,
            draws_seed=2,
            data=self.data if self.traits.reads_data else None,
            metered=True,
        )
        try:
            next(attempt.outcomes(self.model, threat.eps[-1:]))
        except Exception as error:
            where = f"under {threat.name} with {QUERIES} queries"
            raise AssertionError(f"{where}, {describe(error)}") from error


def require(condition: bool, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)


def weights_digest(module: nn.Module) -> str:
    return contents_of([*module.named_parameters(), *module.named_buffers()]).digest
