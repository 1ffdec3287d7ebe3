"""A differentiable model, rebuilt from the operators that another one runs, and checked against it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from harness import describe
from harness.search import Classifier, are_probabilities, gradient_if_any, seeded
from harness_attacks.adaptive import votes
from harness_attacks.adaptive.derivatives import layers
from harness_attacks.adaptive.derivatives.rules import straight_through
from harness_attacks.adaptive.derivatives.translation import Translation
from harness_attacks.adaptive.relaxed import Relaxation, relaxed
from harness_attacks.adaptive.scores import Scores, earliest_deciding
from harness_attacks.adaptive.stand_ins import StandIns
from harness_attacks.capture.graph import CaptureError, Graph, Node
from harness_attacks.capture.recorder import Forward, capture, filled, unwatched
from harness_attacks.capture.replay import Replay, Watcher

# On most probes the outputs may differ by this share of their spread, and by more where values are
# rounded: int8 kernels differ, and on some processors their sums overflow.
FAITHFUL, FAITHFUL_IF_ROUNDED, MOST_PROBES = 0.1, 0.3, 0.9
SAME_GRADIENT = 1e-2
VOTE_PROBES = 64
# ReLU6 is an ordinary activation. It alone is no reason to rebuild a model.
ORDINARY = {"hardtanh"}


@dataclass(frozen=True)
class Rebuilt:
    """`model` gives scores that order the classes as the real model does."""

    model: Classifier
    scores: Scores
    # Adaptation codes with their reasons: for scores that say more than the real model's outputs,
    # and for the gradient.
    other_scores: dict[str, str]
    slopes: dict[str, str]


class _Module(nn.Module):
    """A replay, and the function that makes scores of its values."""

    def __init__(self, replay: Replay, stand_ins: StandIns, head: Callable[..., Tensor]) -> None:
        super().__init__()
        self.replay, self.head = replay, head
        self.real_values = lambda images: stand_ins.real_values(images)  # Shared by all copies.

    def forward(self, images: Tensor, watcher: Watcher | None = None) -> Tensor:
        real = self.real_values(images)

        def watch(node: Node, value: Tensor) -> Tensor:
            if node in real:
                value = straight_through(value, real[node].reshape(value.shape).to(value))
            return watcher(node, value) if watcher else value

        return self.head(*self.replay(images, watch))[: len(images)]


class _Builder:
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

    def module(self, ends: list[Node], head: Callable[..., Tensor] = torch.clone) -> _Module:
        """The one that was made last is the one that `reasons` tells of."""
        self.changed.clear()
        needed = set(self.graph.leading_to(ends))
        self.stand_ins = StandIns(self.forward, self.graph, needed, self.probes)
        replay = Replay(
            self.graph, ends, lambda n: self.stand_ins.nodes.get(n) or self.translation(n)
        )
        return _Module(replay, self.stand_ins, head)

    def vote(self) -> tuple[_Module, votes.Vote] | None:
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

    def adds_nothing(self, module: _Module) -> bool:
        """Whether the model has this gradient itself, and Python sees all that there is to blur."""
        if self.graph.is_opaque or self.stand_ins.nodes:
            return False
        if (self.changed["bounds"] - ORDINARY) | self.changed["straight-through"]:
            return False
        mix = torch.linspace(-1, 1, self.classes, device=self.probes.device).square()

        def gradient(forward: Forward) -> Tensor | None:
            with seeded(0):
                return gradient_if_any(lambda images: forward(images) * mix, self.probes[:1])

        own, new = gradient(self.forward), gradient(module)
        if own is None or new is None:
            return new is None
        return bool((own - new).norm() <= SAME_GRADIENT * new.norm())

    def check(self, module: _Module, is_random: bool = False) -> None:
        with torch.no_grad():
            module(self.probes)  # Its steps learn here how to take a batch.
            # Draws agree only for one piece at a time.
            parts = self.probes.split(self.piece if is_random else len(self.probes))
            real, rebuilt = (
                torch.cat([self._alike(run, each) for each in parts]).nan_to_num(0, 1e9, -1e9)
                for run in (self.forward, module)
            )
        spread = (real - real.mean(1, keepdim=True)).norm(dim=1).median()
        share = FAITHFUL_IF_ROUNDED if self.changed["straight-through"] else FAITHFUL
        close = float(((rebuilt - real).norm(dim=1) <= share * spread).float().mean())
        if close < MOST_PROBES:
            raise CaptureError(
                f"its operators, run again, give other outputs on {1 - close:.0%} of the probes, as "
                "when it branches on a value or draws outside torch"
            )

    def hidden_logits(self, module: _Module) -> tuple[Node | None, Tensor]:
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


def rebuild(model: Classifier, scores: Scores, probes: Tensor) -> Rebuilt | None:
    """None for a model that hides nothing. Raises `CaptureError` if none would be faithful.

    The rules go by the first probe, so it should be no clean image, which rounding leaves alone.
    """
    if scores.tap:  # What follows the tap then need not be captured.
        with suppress(CaptureError), _failures_explained():
            return _rebuild(relaxed(model, Relaxation(tap=scores.tap)), probes)
    with _failures_explained():
        return _rebuild(model, probes)


def differentiable(model: Forward, probes: Tensor) -> nn.Module:
    """The outputs of `model`, which must stay in torch, with a gradient wherever a rule gives one."""
    # It may be asked for in mid-pass, under an attack that changes what torch calls do.
    with _failures_explained(), unwatched(), torch.autocast(probes.device.type, enabled=False):
        builder = _Builder(model, probes)
        module = builder.module([builder.graph.output])
        builder.check(module)
    return module


@contextmanager
def _failures_explained() -> Iterator[None]:
    try:
        yield
    except CaptureError:
        raise
    except Exception as error:  # Whatever the reason, this model is attacked as it is.
        raise CaptureError(describe(error).strip().partition("\n")[0]) from error


def _rebuild(model: Classifier, probes: Tensor) -> Rebuilt | None:
    builder, takes_log = _Builder(model.in_own_order().outputs, probes), False
    if voting := builder.vote():
        module, vote = voting
        reasons = {"vote": f"{len(vote.weights)} networks vote: attacked the pivotal ones' logits"}
        if len(vote.weights) == 1:
            reasons = {"hidden-logits": "the output picks a class from earlier scores"}
    else:
        module, reasons = builder.module([builder.graph.output]), {}
        if builder.adds_nothing(module):
            return None
        builder.check(module, model.random)
        logits, scores = builder.hidden_logits(module)
        takes_log = are_probabilities(scores)
        if logits:
            module = builder.module([logits])
            reasons["hidden-logits"] = "an earlier result already orders the classes, undistorted"
    if model.random and not any(map(_draws, builder.graph.nodes)):
        raise CaptureError("it draws outside torch")
    rebuilt = _classifier(model, module, builder.graph)
    return Rebuilt(rebuilt, Scores(None, takes_log), reasons, builder.reasons())


def _draws(node: Node) -> bool:
    return bool(node.name) and torch.Tag.nondeterministic_seeded in node.op.tags


def _classifier(model: Classifier, module: _Module, graph: Graph) -> Classifier:
    piece = len(graph.input.value)
    weighted = [name for name, each in module.named_modules() if [*each.parameters(recurse=False)]]
    multiplications = sum(
        step.shape.numel() * layer.weight[0].numel()
        for step in module.replay.steps
        for layer in step.modules()
        if isinstance(layer, nn.Conv2d | nn.Linear)
    )
    profile = replace(
        model.profile,
        differentiable=True,
        batch_dependent=False,
        largest_activation=max(each.value.numel() for each in graph.nodes) // piece,
        multiplications=multiplications // piece,
        last_weighted_layer=weighted[-1] if weighted else None,
    )
    return model.but(module=module, network_path="", profile=profile, undefended=None)
