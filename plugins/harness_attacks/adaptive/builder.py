"""Makes modules of a captured pass, and holds them against the model that it came from."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from harness.search import gradient_if_any, seeded
from harness_attacks.adaptive import votes
from harness_attacks.adaptive.derivatives import layers
from harness_attacks.adaptive.derivatives.rules import straight_through
from harness_attacks.adaptive.derivatives.translation import Translation
from harness_attacks.adaptive.scores import earliest_deciding
from harness_attacks.adaptive.stand_ins import StandIns
from harness_attacks.capture.graph import CaptureError, Node
from harness_attacks.capture.recorder import Forward, capture, filled, unwatched
from harness_attacks.capture.replay import Replay, Watcher
from harness_attacks.diagnosis import ROUGH

# On most probes the outputs may differ by this share of their spread, and by more where values are
# rounded: int8 kernels differ, and on some processors their sums overflow.
EXACT, FAITHFUL, FAITHFUL_IF_ROUNDED, MOST_PROBES = 1e-3, 0.1, 0.5, 0.85
NEARLY_ALL = 0.95
SAME_GRADIENT = 1e-2
VOTE_PROBES = 64
# ReLU6 is an ordinary activation. It alone is no reason to rebuild a model.
ORDINARY = {"hardtanh"}


class Replayed(nn.Module):
    """A replay, and the function that makes scores of its values."""

    def __init__(self, replay: Replay, stand_ins: StandIns, head: Callable[..., Tensor]) -> None:
        super().__init__()
        self.replay, self.head = replay, head
        # Functions, which all copies share.
        self.real_values: Callable[[Tensor], Any] = lambda images: stand_ins.real_values(images)
        self.judge: Forward | None = None

    def forward(self, images: Tensor, watcher: Watcher | None = None) -> Tensor:
        real = self.real_values(images)

        def watch(node: Node, value: Tensor) -> Tensor:
            if node in real:
                value = straight_through(value, real[node].reshape(value.shape).to(value))
            return watcher(node, value) if watcher else value

        scores = self.head(*self.replay(images, watch))[: len(images)]
        if not self.judge:
            return scores
        with torch.no_grad(), unwatched(), torch.autocast(images.device.type, enabled=False):
            decided = _with_top(scores, self.judge(images).argmax(1, keepdim=True))
        return straight_through(scores, decided)


def _with_top(scores: Tensor, classes: Tensor) -> Tensor:
    """Lifts each class just above the others: the less far, the farther it was behind."""
    top, own, unit = scores.amax(1, True), scores.gather(1, classes), scores.std(1, keepdim=True)
    lifted = top + 1e-3 * unit / (1 + (top - own) / unit)
    return scores.scatter(1, classes, own.where(own == top, lifted))


class Builder:
    def __init__(self, forward: Forward, probes: Tensor) -> None:
        self.forward, self.probes = forward, probes
        with seeded(1):
            self.graph = capture(forward, probes)
        self.piece = len(self.graph.input.value)
        self.classes = self.graph.output.value.shape[1]
        self.translation = Translation(self.graph)
        self.changed = self.translation.changes.made
        if self.graph.entries and not any(map(layers.is_weighted, self.graph.nodes)):
            raise CaptureError("all of it runs outside torch")

    def module(self, ends: list[Node], head: Callable[..., Tensor] = torch.clone) -> Replayed:
        """The one that was made last is the one that `reasons` tells of."""
        self.changed.clear()
        needed = set(self.graph.leading_to(ends))
        self.stand_ins = StandIns(self.forward, self.graph, needed, self.probes)
        replay = Replay(
            self.graph, ends, lambda n: self.stand_ins.nodes.get(n) or self.translation(n)
        )
        return Replayed(replay, self.stand_ins, head)

    def vote(self) -> tuple[Replayed, votes.Vote] | None:
        if not (ballots := votes.ballots(self.graph, self.classes)):
            return None
        module = self.module([*ballots], lambda *each: votes.members(ballots, [*each], self.piece))
        # Members disagree most between the classes.
        rows = torch.arange(VOTE_PROBES, device=self.probes.device)
        first, second = (self.probes[each % len(self.probes)] for each in (rows, 3 * rows + 1))
        blends = first.lerp(second, (0.3 + 0.2 * rows / VOTE_PROBES).view(-1, 1, 1, 1))
        parts = blends.split(len(self.probes))
        with torch.no_grad():
            outputs, nearby, logits = (
                torch.cat([self._alike(run, each * shade) for each in parts])
                for run, shade in ((self.forward, 1), (self.forward, 0.99), (module, 1))
            )
        is_flat = bool((outputs == nearby).all(1).float().mean() > 0.75)
        live = self.graph.following(ballots) & {*self.graph.leading_to([self.graph.output])}
        is_hard = is_flat or (
            logits.shape[1] > 1 and any(e.value.dtype == torch.long for e in live)
        )
        if not (vote := votes.Vote.behind(logits, outputs.nan_to_num(0, 0, 0), is_hard)):
            return None
        members = module.head
        module.head = lambda *values: vote(members(*values))
        return module, vote

    @property
    def is_ordinary(self) -> bool:
        """Whether it needs no rule, and Python sees all that there is to blur."""
        ruled = (self.changed["bounds"] - ORDINARY) | self.changed["straight-through"]
        return not (self.graph.is_opaque or self.stand_ins.nodes or ruled)

    def has_same_gradient(self, module: Replayed) -> bool:
        mix = torch.linspace(-1, 1, self.classes, device=self.probes.device).square()

        def gradient(forward: Forward) -> Tensor | None:
            with seeded(0):
                return gradient_if_any(lambda images: forward(images) * mix, self.probes[:1])

        own, new = gradient(self.forward), gradient(module)
        if own is None or new is None:
            return new is None
        return bool((own - new).norm() <= SAME_GRADIENT * new.norm())

    def check(self, module: Replayed, is_random: bool = False) -> bool:
        """Refuses a module that is not faithful, and says whether it is even exact."""
        with torch.no_grad():
            module(self.probes)  # Its steps learn here how to take a batch.
            # Draws agree only for one piece at a time.
            parts = self.probes.split(self.piece if is_random else len(self.probes))
            runs = self.forward, module
            errors = _errors(
                *(torch.cat([self._alike(run, each) for each in parts]) for run in runs)
            )
        if (close := float((errors <= self._tolerance).float().mean())) < MOST_PROBES:
            raise CaptureError(
                f"a replay of its operators gives other outputs on {1 - close:.0%} of the probes"
            )
        return bool((errors <= EXACT).all())

    def holds_at(self, images: Tensor) -> bool:
        """Whether the captured operators are those that the model runs on these images too."""
        module = self.module([self.graph.output])
        with torch.no_grad():
            errors = [
                _errors(self.forward(each), module(each)) for each in images.split(len(self.probes))
            ]
        return bool((torch.cat(errors) <= self._tolerance).float().mean() >= NEARLY_ALL)

    @property
    def _tolerance(self) -> float:
        return FAITHFUL_IF_ROUNDED if self.changed["straight-through"] else FAITHFUL

    def smoothed(self, module: Replayed) -> Replayed:
        """Without the rounding in its hidden layers, if that changes little.

        Rounding makes ties in a max-pool and noise in the scores, which stall a search.
        """
        if not self.changed["straight-through"] or self.stand_ins.nodes:
            return module
        self.translation.changes.smooths = True
        smooth = self.module([self.graph.output])
        with torch.no_grad():
            errors = _errors(*(self._alike(each, self.probes) for each in (module, smooth)))
        is_close = bool((errors <= FAITHFUL).float().mean() >= MOST_PROBES)
        self.translation.changes.smooths = is_close and bool(errors.any())
        return smooth if self.translation.changes.smooths else module

    def hidden_logits(self, module: Replayed) -> tuple[Node | None, Tensor]:
        probes = filled(self.probes, self.piece)

        def outputs_under(watcher: Watcher) -> Tensor:
            def watch(node: Node, value: Tensor) -> Tensor:
                is_candidate = value.shape == (len(probes), self.classes)
                return watcher(node, value) if is_candidate else value

            return module.forward(probes, watch)

        return earliest_deciding(outputs_under)

    def reasons(self) -> dict[str, str]:
        changed, found = self.changed, {}
        if names := ", ".join(sorted(changed["straight-through"])):
            found["straight-through"] = f"{names} has no slope: gave it one"
        if names := ", ".join(sorted(changed["bounds"])):
            found["bounds"] = f"{names} has no slope at or past its bound: gave it one"
        if self.stand_ins.nodes:
            found["stand-in"] = "a step outside torch could not be followed: fitted its gradient"
        if self.stand_ins.are_rough:
            found[ROUGH] = "the fit to a step outside torch leaves much of it unexplained"
        blocked = (
            sorted(changed["partly-blocked"])
            + ["a step outside torch"] * self.stand_ins.lack_slopes
        )
        if names := ", ".join(blocked):
            found["partly-blocked"] = f"no gradient passes through {names}"
        return found

    @staticmethod
    def _alike(forward: Forward, images: Tensor) -> Tensor:
        with seeded(0):
            return forward(images)


def _errors(expected: Tensor, found: Tensor) -> Tensor:
    """Of each row, as a share of the typical spread of a row."""
    expected, found = (each.nan_to_num(0, 1e9, -1e9) for each in (expected, found))
    spread = (expected - expected.mean(1, keepdim=True)).norm(dim=1).median()
    errors: Tensor = (found - expected).norm(dim=1) / spread.clamp(min=1e-30)
    return errors
