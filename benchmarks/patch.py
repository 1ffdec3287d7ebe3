"""`strongest` under `patch`, beside PGD at every position and Sparse-RS.

    python benchmarks/patch.py [CASE ...] [--samples N] [--queries N ...]

The targets: with gradients, no more robust images than the better peer, at 10 times PGD's speed;
with scores, no more than Sparse-RS at equal queries. Times are processor seconds. The case
`photographs` has no peer, needs the extra `timm` and downloads timm's ResNet-18.
"""

import argparse
import resource
import time
from typing import NamedTuple

import torch

from common import data_entry, load, model_entry, photographs, show
from harness.judging.criteria import criterion_for
from harness.judging.judge import admit
from harness.search import Classifier, decide, seeded
from harness.search.attempts import Attempt
from harness_attacks.strongest.attack import strongest
from harness_patch.api import Patch
from patch_references import pgd_at_every_position, sparse_rs


class Case(NamedTuple):
    model: str
    side: int
    samples: int
    first: int = 0
    targeted: bool = False


# The search was tuned on images before the 500th, and never on the last model.
CASES = {
    "mnist": Case("mnist-certified", 4, 200),
    "cifar10": Case("cifar10-resnet2b-robust", 2, 100),
    "mnist-targeted": Case("mnist-certified", 6, 40, 2000, targeted=True),
    "mnist-cnn-a": Case("mnist-cnn-a", 4, 100, 2000),
    "cifar10-resnet20": Case("cifar10-resnet20", 3, 6, 500),
}
QUICK = list(CASES)[:2]
RESNET18 = {"use": "timm", "name": "resnet18.a1_in1k"}
PHOTOGRAPHS = (Case("resnet18", 16, 6), Case("resnet18", 32, 2, targeted=True))


class Bench:
    """A case's bare module, and those of its images that the module gets right."""

    def __init__(self, case, data, model):
        suite = {"data": data, "models": {"m": model}, "threats": {"t": {"use": "patch", "eps": 1}}}
        models, images, labels = load(suite)
        images, labels = images[case.first :], labels[case.first :]
        correct = decide(models["m"].predict(images)) == labels
        self.case, self.images, self.labels = case, images[correct], labels[correct]
        self.module = models["m"].module.requires_grad_(False)
        self.model = Classifier.of(self.module, self.images)
        self.targets = (self.labels + 1) % self.model.classes if case.targeted else None
        self.criterion = criterion_for(self.labels, self.targets)

    def left_by(self, attack, *arguments, **keywords):
        """Which images stay robust, and the seconds that it took."""
        start, side = time.process_time(), self.case.side
        with seeded(0):
            found = attack(*arguments, **keywords)
        seconds = time.process_time() - start
        found = admit(found, self.images, Patch(eps=side), side)
        return ~self.criterion.is_met(decide(self.model.predict(found))), seconds

    def peer(self, attack, *more):
        given = self.images, self.criterion.classes, self.case.targeted, self.case.side
        return self.left_by(attack, self.module, *given, *more)

    def strongest(self, **limits):
        """As a run calls it, so that the core withholds the gradient and counts the queries."""
        images, labels, targets = (
            each if each is None else each.numpy(force=True)
            for each in (self.images, self.labels, self.targets)
        )
        rows, threat = torch.arange(len(images)).numpy(), Patch(eps=self.case.side, **limits)
        given = images, labels, targets, rows, threat
        attempt = Attempt(strongest, "budgeted", (), *given, 0, 0, None, metered=True)
        return self.left_by(lambda: next(attempt.outcomes(self.model, [self.case.side])).images)


def row(access, name, peer, ours):
    (theirs, their_seconds), (left, seconds) = peer, ours
    return {
        "access": access,
        "peer": name,
        "left: peer": int(theirs.sum()),
        "left: strongest": int(left.sum()),
        "only the peer broke": int((left & ~theirs).sum()),
        "peer s": their_seconds,
        "strongest s": seconds,
        "times as fast": their_seconds / seconds,
    }


def compared(bench, limits):
    every_position, ours = bench.peer(pgd_at_every_position), bench.strongest()
    yield row("gradients", "PGD at every position", every_position, ours)
    for queries in limits:
        name, peer = f"Sparse-RS, {queries:,}", bench.peer(sparse_rs, queries)
        if queries == max(limits):
            yield row("gradients", name, peer, ours)
        yield row("scores", name, peer, bench.strongest(access="scores", queries=queries))


def on_photographs(samples):
    for case in PHOTOGRAPHS:
        bench = Bench(case, photographs(samples or case.samples) | {"size": 224}, RESNET18)
        left, seconds = bench.strongest()
        yield {
            "side": case.side,
            "targeted": case.targeted,
            "images": len(left),
            "left": int(left.sum()),
            "gradients": bench.model.cost.backward,
            "s": seconds,
            "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    known = [*CASES, "photographs"]
    parser.add_argument("cases", nargs="*", help=", ".join(known))
    parser.add_argument("--samples", type=int)
    parser.add_argument("--queries", type=int, nargs="*", default=[1000, 10_000])
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(known):
        parser.error(f"unknown cases {sorted(unknown)}; expected some of {known}")
    for name in arguments.cases or QUICK:
        if name == "photographs":
            show("ResNet-18 at 224 pixels", list(on_photographs(arguments.samples)))
            continue
        case = CASES[name]
        samples = arguments.samples or case.samples
        bench = Bench(case, data_entry(case.model, case.first + samples), model_entry(case.model))
        title = f"{name}: side {case.side}, {len(bench.images)} correct images of {samples}"
        show(title, list(compared(bench, arguments.queries)))


if __name__ == "__main__":
    main()
