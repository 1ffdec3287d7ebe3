"""Tries the usual mistakes in a model's set-up on clean images, before any attack."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from scipy.special import bdtrc
from torch import Tensor, nn

from harness.models.adapters import Adapter
from harness.models.batches import in_batches
from harness.models.label_readings import DATA, Labelling, Lines
from harness.models.outputs import Head, are_probabilities, default_key, heads, scored_head
from harness.records.errors import InputError
from harness.records.wording import percent

Outputs = dict[Head, Tensor]

IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
CIFAR_MEAN = [0.4914, 0.4822, 0.4465]
USUAL_CONSTANTS = {
    1: [([0.1307], [0.3081]), ([0.5], [0.5])],
    3: [
        IMAGENET,
        (CIFAR_MEAN, [0.247, 0.2435, 0.2616]),
        (CIFAR_MEAN, [0.2023, 0.1994, 0.201]),
        ([0.5], [0.5]),
    ],
}
# Caffe's models take the blue channel first, 0 to 255, less this mean.
CAFFE_MEAN = [0.4076, 0.458, 0.485]

# Another set-up is clearly better if it does away with this share of the errors, beyond chance.
ERRORS_SAVED, CHANCE = 1 / 3, 1e-3
# A weak model gains from many a change of input. It then does not get this accurate, lose this
# share of its errors, or reach this share of the loss of guessing.
ACCURATE, MOST_ERRORS_SAVED, LOSS_SHARE = 0.9, 0.7, 0.6
FEWEST_ERRORS = 10
FINALISTS, MOST_MISTAKES = 3, 3
BATCH = 64
# Any input of more contrast lifts a model above its own noise, so the noise is averaged away.
RANDOM_MODEL_DRAWS = 16
# A model may be this much too sure or unsure of itself when it is fed rightly.
TEMPERATURES = (1 / 4, 1 / 2, 1, 2, 4)
COLOUR_KEYS = ("scale", "normalize", "channel_order")


@dataclass(frozen=True)
class Case:
    """A network as the suite sets it up, and clean images with their labels.

    `order` is its output for each label. `open_keys` are the keys that the suite could add.
    `screened` is how many images each other set-up is tried on first.
    """

    network: nn.Module
    adapter: Adapter
    order: tuple[int, ...]
    open_keys: frozenset[str]
    images: Tensor
    labels: Tensor
    labelling: Labelling
    own_size: tuple[int, ...]
    screened: int
    one_at_a_time: bool
    random: bool
    classes: int
    # Of the `classes` outputs, the one that means "reject". The check leaves it out.
    reject_place: int | None = None

    @cached_property
    def other_orders(self) -> list[tuple[Lines, Tensor]]:
        return [
            (lines, torch.from_numpy(order))
            for lines, order in self.labelling.alternatives()
            if lines and all(key.startswith(DATA) or key in self.open_keys for key in lines)
        ]


# A passed check holds until the code in the file of one of these changes.
LOGIC = (Case, Labelling, heads)


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """A way to feed the network and to read it, with the lines that would make it the suite's."""

    adapter: Adapter
    head: Head
    order: Tensor
    lines: Lines

    def but(self, lines: Lines, **changes: Any) -> "Hypothesis":
        return replace(self, lines=self.lines | lines, **changes)


@dataclass(frozen=True, eq=False)
class Scored:
    hypothesis: Hypothesis
    outputs: Outputs
    labels: Tensor

    @cached_property
    def scores(self) -> Tensor:
        return self.outputs[self.hypothesis.head].nan_to_num(-1e30, 1e30, -1e30)

    @cached_property
    def goals(self) -> Tensor:
        return self.hypothesis.order[self.labels]

    @cached_property
    def correct(self) -> Tensor:
        return self.scores.argmax(1) == self.goals

    @property
    def accuracy(self) -> float:
        return float(self.correct.float().mean())

    @cached_property
    def probabilities(self) -> Tensor:
        return self.scores if are_probabilities(self.scores) else self.scores.softmax(1)

    @property
    def loss(self) -> float:
        return -float(
            self.probabilities.gather(1, self.goals[:, None]).clamp(min=1e-12).log().mean()
        )

    @property
    def tempered_loss(self) -> float:
        """The loss at the best temperature, so that more contrast alone does not lower it."""
        scores = self.scores if self.probabilities is not self.scores else self.scores.log()
        losses = (
            nn.functional.cross_entropy(scores.clamp(min=-1e30) / each, self.goals)
            for each in TEMPERATURES
        )
        return float(min(losses))

    @property
    def brier_score(self) -> float:
        """It tells a right scale from a wrong one, as the loss does, and it is bounded."""
        truth = nn.functional.one_hot(self.goals, self.scores.shape[1])
        return float((self.probabilities - truth).square().sum(1).mean())

    @property
    def knows_the_classes(self) -> bool:
        guessing = float(self.labels.bincount().max()) / len(self.labels)
        return self.accuracy > guessing + (1 - guessing) / 4

    def chance_of_lead(self, other: "Scored") -> float:
        """McNemar's exact test, one-sided."""
        wins, losses = (
            int((self.correct > other.correct).sum()),
            int((self.correct < other.correct).sum()),
        )
        return float(bdtrc(wins - 1, wins + losses, 0.5)) if wins else 1.0

    def clearly_beats(self, other: "Scored") -> bool:
        saved = (self.accuracy - other.accuracy) / (1 - other.accuracy)
        convinces = (
            self.hypothesis.adapter is other.hypothesis.adapter
            or self.accuracy >= ACCURATE
            or saved >= MOST_ERRORS_SAVED
            or self.loss <= LOSS_SHARE * math.log(self.scores.shape[1])
        )
        is_better = saved >= ERRORS_SAVED and self.chance_of_lead(other) < CHANCE
        return is_better and convinces and self.knows_the_classes


@torch.no_grad()
def find_mistake(case: Case) -> str | None:
    """What is demonstrably wrong or ambiguous, with the lines to add."""
    adapter = replace(case.adapter, output=None)
    raw = adapter.around(case.network)(case.images[:1].repeat(2, 1, 1, 1))
    stated = case.adapter.output
    written = Hypothesis(adapter, scored_head(raw, stated), torch.tensor(case.order), {})
    total = len(case.labels)
    some, rest = slice(count := math.ceil(total / 3)), slice(count, None)
    glance = Scored(written, _outputs(case, written, some), case.labels[some])
    if (~glance.correct).sum() <= 1 and len(glance.outputs) == 1:
        return None
    parts = [glance.outputs, *([_outputs(case, written, rest)] if count < total else [])]
    first = best = Scored(written, _joined(parts), case.labels)
    for _ in range(MOST_MISTAKES):
        better = [each for each in _challengers(case, best) if each.clearly_beats(best)]
        if not better:
            break
        best = min(better, key=lambda trial: trial.brier_score)
    if best.hypothesis.adapter is not adapter:
        best = _best_fitting(case, first, best)
    if best is not first:
        return _advice(first, best)
    return _ambiguous_heads(first) if stated is None and written.head != "logits" else None


def _outputs(case: Case, hypothesis: Hypothesis, rows: Tensor | slice) -> Outputs:
    module, head = hypothesis.adapter.around(case.network), hypothesis.head
    images, size = case.images[rows], 1 if case.one_at_a_time else BATCH

    def of_batch(batch: Tensor) -> Outputs:
        found = heads(module(batch.clone()), len(batch), head, case.classes)
        if case.reject_place is None:
            return found
        kept = [place for place in range(case.classes) if place != case.reject_place]
        return {key: each[:, kept] for key, each in found.items() if each.shape[1] == case.classes}

    def one_draw() -> Outputs:
        return _joined(in_batches(of_batch, images, size))

    draws = [one_draw() for _ in range(RANDOM_MODEL_DRAWS if case.random else 1)]
    return {key: torch.stack([each[key] for each in draws]).mean(0) for key in draws[0]}


def _joined(parts: list[Outputs]) -> Outputs:
    """Leaves out entries that only looked like class outputs at one size of batch."""
    return {
        key: torch.cat([each[key] for each in parts]).cpu()
        for key, first in parts[0].items()
        if all(key in each and each[key].shape[1] == first.shape[1] for each in parts)
    }


def _challengers(case: Case, champion: Scored) -> list[Scored]:
    """Other readings of the same outputs, and the other inputs that mend most of some errors."""
    wrong = (~champion.correct).nonzero()[:, 0]
    if len(wrong) < FEWEST_ERRORS:
        return []

    def best_reading(hypothesis: Hypothesis, outputs: Outputs, labels: Tensor) -> Scored:
        trials = (Scored(each, outputs, labels) for each in _readings(case, hypothesis, outputs))
        return max(trials, key=lambda trial: trial.accuracy)

    reread = best_reading(champion.hypothesis, champion.outputs, case.labels)
    if reread.clearly_beats(champion):
        return [reread]
    hypotheses = list(_inputs(case, champion.hypothesis))
    # Each round keeps those that mend enough of its errors, so that few meet all the images.
    rounds: list[Tensor | slice] = [wrong[: case.screened], wrong, slice(None)]
    for rows in rounds:
        trials = []
        for hypothesis in hypotheses:
            with suppress(Exception):  # The network does not take such input.
                outputs = _outputs(case, hypothesis, rows)
                trials.append(best_reading(hypothesis, outputs, case.labels[rows]))
        trials.sort(key=lambda trial: trial.brier_score)
        promising = [each.hypothesis for each in trials if each.accuracy >= ERRORS_SAVED]
        hypotheses = promising[:FINALISTS]
    return trials


def _best_fitting(case: Case, written: Scored, best: Scored) -> Scored:
    """Wrong colours can be as accurate as the right ones, so the loss picks among the remedies."""
    plain = replace(
        best.hypothesis,
        adapter=replace(written.hypothesis.adapter, size=best.hypothesis.adapter.size),
        lines={key: each for key, each in best.hypothesis.lines.items() if key not in COLOUR_KEYS},
    )
    hypotheses = [plain, *_inputs(case, plain)]
    for rows in slice(2 * case.screened), slice(None):
        trials = []
        for each in hypotheses:
            with suppress(Exception):  # The network does not take such input.
                trials.append(Scored(each, _outputs(case, each, rows), case.labels[rows]))
        trials.sort(key=lambda trial: trial.tempered_loss)
        hypotheses = [each.hypothesis for each in trials[: 2 * FINALISTS]]
    remedies = [each for each in trials if each.clearly_beats(written)]
    return min([*remedies, best], key=lambda trial: trial.tempered_loss)


def _readings(case: Case, hypothesis: Hypothesis, outputs: Outputs) -> Iterator[Hypothesis]:
    """The hypothesis itself comes first, so that it wins a tie."""
    for head in dict.fromkeys([hypothesis.head, *outputs]):
        read = (
            hypothesis if head == hypothesis.head else hypothesis.but({"output": head}, head=head)
        )
        for each in (read, *_orders(case, read)):
            goals = each.order[case.labels]
            if goals.min() >= 0 and goals.max() < outputs[head].shape[1]:
                yield each


def _orders(case: Case, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    if not any(key.startswith((DATA, "class_names")) for key in hypothesis.lines):
        yield from (hypothesis.but(lines, order=order) for lines, order in case.other_orders)


def _inputs(case: Case, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    for lines, changes in _changes_of_input(case, hypothesis.adapter):
        if lines.keys() <= case.open_keys:
            yield hypothesis.but(lines, adapter=replace(hypothesis.adapter, **changes))


def _changes_of_input(case: Case, adapter: Adapter) -> Iterator[tuple[Lines, dict[str, Any]]]:
    yield from _changes_of_values(case, adapter)
    if case.images.shape[1] == 3:
        turned = replace(adapter, blue_first=not adapter.blue_first)
        line = {"channel_order": "bgr" if turned.blue_first else "rgb"}
        for lines, changes in [({}, {}), *_changes_of_values(case, turned)]:
            yield line | lines, changes | {"blue_first": turned.blue_first}
    given = tuple(case.images.shape[2:])
    for size in {given, case.own_size} - {adapter.size or given}:
        yield {"size": list(size)}, {"size": size}


def _changes_of_values(case: Case, adapter: Adapter) -> Iterator[tuple[Lines, dict[str, Any]]]:
    images = case.images.flip(1) if adapter.blue_first else case.images
    prepared = images if adapter.preprocess is None else adapter.preprocess(images[:1])
    channels = prepared.shape[1]

    def normalised(
        mean: list[float], std: list[float], scale: float = 1
    ) -> tuple[Lines, dict[str, Any]]:
        lines: Lines = {"normalize": {"mean": mean, "std": std}}
        step = _Normalize(*(images.new_tensor(each).expand(channels) for each in (mean, std)))
        lines |= {"scale": scale} if scale != adapter.scale else {}
        return lines, {"preprocess": step, "scale": scale}

    other_scale = 255 if adapter.scale == 1 else 1
    yield {"scale": other_scale}, {"scale": other_scale}
    if adapter.preprocess is not None:
        yield from (normalised([0], [1], scale) for scale in (1, 255))
    own = [
        [round(value, 4) for value in each.tolist()] for each in torch.std_mean(images, (0, 2, 3))
    ]
    for mean, std in [*USUAL_CONSTANTS.get(channels, ()), (own[1], [max(s, 0.01) for s in own[0]])]:
        yield normalised(mean, std)
    if channels == 3:
        yield normalised(CAFFE_MEAN[:: 1 if adapter.blue_first else -1], [1], 255)
        if adapter.blue_first:  # The channels were turned after the normalisation.
            yield normalised(IMAGENET[0][::-1], IMAGENET[1][::-1])


class _Normalize(nn.Module):
    def __init__(self, mean: Tensor, std: Tensor) -> None:
        super().__init__()
        self.mean, self.std = mean.view(-1, 1, 1), std.view(-1, 1, 1)

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


def _advice(written: Scored, best: Scored) -> str:
    lines = dict(best.hypothesis.lines)
    text = (
        f"the set-up looks wrong. As written it gets {percent(written.accuracy)} of "
        f"{len(written.labels)} clean images right, and with this change {percent(best.accuracy)}."
    )
    if data := {key.removeprefix(DATA): lines.pop(key) for key in [*lines] if key.startswith(DATA)}:
        cause = "are off by one" if "first_label" in data else "need their own class names"
        text += f"\n  The labels {cause}. Add to `data`:"
        text += "".join(map(_as_yaml, data, data.values()))
    if lines:
        text += "\n  Add to the model:" + "".join(map(_as_yaml, lines, lines.values()))
    if lines.get("normalize") == {"mean": [0], "std": [1]}:
        text += "\n  The model normalises by itself, or wants no normalisation."
    elif "normalize" in lines:
        text += (
            "\n  These constants fit best of those tried. Use the ones that it was trained with."
        )
    return f"{text}\n  If the set-up is meant as written, give the model `check_setup: false`"


def _as_yaml(key: str, value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return f"\n    {key}: " + (text if key in ("class_names", "output") else text.replace('"', ""))


def _ambiguous_heads(written: Scored) -> str | None:
    """Where another entry classifies about as well, but not alike, either could be meant."""
    trials = [
        replace(written, hypothesis=replace(written.hypothesis, head=head))
        for head, scores in written.outputs.items()
        if scores.shape == written.scores.shape
    ]
    rivals = [
        each
        for each in trials
        if each.knows_the_classes and written.chance_of_lead(each) > 0.01
        if not each.scores.argmax(1).equal(written.scores.argmax(1))
    ]
    if not rivals:
        return None
    listed = ", ".join(f"{t.hypothesis.head!r} gets {percent(t.accuracy)}" for t in trials)
    best = max(trials, key=lambda trial: trial.accuracy)
    return (
        f"its output has several heads. Of {len(written.labels)} clean images, entry {listed}. "
        "Add the one that is meant to the model, such as:"
        + _as_yaml("output", best.hypothesis.head)
    )


@torch.no_grad()
def require_fitting_head(module: nn.Module, images: Tensor, classes: int) -> None:
    """Refuses features where logits were expected, if another entry has the data's classes."""
    output = module(images.clone())
    widths = {key: each.shape[1] for key, each in heads(output, len(images)).items()}
    fitting = [key for key, width in widths.items() if width == classes]
    if fitting and (key := default_key(output)) != "logits" and key not in fitting:
        raise InputError(
            f"entry {key!r} of its output has {widths.get(key)} values, and the data has {classes} "
            "classes. Add the entry with the logits to the model:" + _as_yaml("output", fitting[0])
        )
