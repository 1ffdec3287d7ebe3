"""The search by decisions, on models that return only a class.

python benchmarks/decisions.py white-box [MODEL ...] [--norm linf|l2] [--samples N]
python benchmarks/decisions.py hop-skip-jump [MODEL ...] [--norm linf|l2] [--samples N]
"""

import argparse
import contextlib
import logging
import time
from concurrent.futures import ThreadPoolExecutor

import torch
from sklearn.ensemble import RandomForestClassifier
from torch import nn

from common import CHECKPOINTS, NETS, data_entry, load, model_entry, show
from harness import Task
from harness.search import NORMS, Classifier, decide
from harness_attacks.decision.attack import decision
from harness_attacks.strongest.attack import strongest
from strongest import robust

QUERIES = (1000, 5000, 10_000)
# The search was tuned on the images before these.
FIRST_UNSEEN = 500
TRAINED = {
    "mnist-strided": {"use": "python", "factory": f"{NETS}:certified", "train": {"epochs": 1}},
    "mnist-pooled": {"use": "cnn", "train": {"epochs": 1}},
}
# Each leaves some images robust and some not.
BUDGETS = {
    "mnist-strided": {"linf": 0.1, "l2": 1.5},
    "mnist-certified": {"linf": 0.15, "l2": 1.5},
    "cifar10-resnet2b-robust": {"linf": 2 / 255, "l2": 0.5},
    "mnist-cnn-a": {"linf": 0.2, "l2": 1.5},
    "mnist-forest": {"linf": 0.01, "l2": 0.1},
    "mnist-pooled": {"linf": 0.08, "l2": 1.2},
}
SLOW = ("mnist-pooled", "mnist-cnn-a")


class OnlyClass(nn.Module):
    def __init__(self, scores):
        super().__init__()
        self.answer = lambda images: torch.eye(10).to(images)[scores(images).argmax(1)]

    def forward(self, images):
        return self.answer(images.float())


class Hidden(OnlyClass):
    """Answers from another thread, where nothing that intercepts torch's calls can follow."""

    elsewhere = ThreadPoolExecutor(1)

    def forward(self, images):
        return self.elsewhere.submit(self.answer, images.detach()).result()


def prepared(name, samples):
    """The network, or a forest's votes, and images that tuning never saw."""
    is_forest = name == "mnist-forest"
    entry = TRAINED.get(name) or model_entry(name if name in CHECKPOINTS else "mnist-certified")
    suite = {
        "data": data_entry(name, None if is_forest else FIRST_UNSEEN + samples),
        "models": {name: entry},
        "threats": {"unused": {"norm": "linf", "eps": [0.1]}},
    }
    models, images, labels = load(suite)
    unseen = slice(FIRST_UNSEEN, FIRST_UNSEEN + samples)
    if not is_forest:
        return models[name].module.requires_grad_(False), images[unseen], labels[unseen]
    rest = slice(unseen.stop, None)
    forest = RandomForestClassifier(30, random_state=0)
    forest.fit(images[rest].flatten(1).cpu(), labels[rest].cpu())

    def votes(batch):
        return torch.from_numpy(forest.predict_proba(batch.flatten(1).cpu().numpy()))

    return votes, images[unseen], labels[unseen]


def run(attack, module, images, labels, norm, eps, **options):
    """The images left robust, the queries for each attacked image, and the processor's seconds."""
    model = Classifier.of(module, images)
    found, rows = images.clone(), decide(model.predict(images)) == labels
    generator = torch.Generator(images.device).manual_seed(0)
    task = Task(model, images[rows], labels[rows], None, NORMS[norm], eps, generator)
    model.cost.forward, start = 0, time.process_time()
    found[rows] = attack(task, **options)
    seconds, queries = time.process_time() - start, model.cost.forward // len(task.images)
    return int(robust(module, found, images, labels, norm, eps).sum()), queries, seconds


class OutOfQueries(Exception):
    pass


class Meter(nn.Module):
    """Notes when a peer's queries on one image first succeed, and when they pass each limit."""

    def __init__(self, module, image, label, norm, eps):
        super().__init__()
        self.module, self.image, self.label, self.norm, self.eps = module, image, label, norm, eps
        self.spent, self.first_success, self.seconds = 0, torch.inf, {}
        self._start = time.process_time()

    def forward(self, images):
        outputs = self.module(images)
        paused = time.process_time()
        won = (outputs.argmax(1) != self.label) & (self.norm.size(images - self.image) <= self.eps)
        if won.any():
            self.first_success = min(self.first_success, self.spent + 1 + int(won.nonzero()[0]))
        self.spent += len(images)
        self.seconds |= {each: paused - self._start for each in QUERIES if self.spent <= each}
        self._start += time.process_time() - paused
        if self.spent >= max(QUERIES):
            raise OutOfQueries
        return outputs


def run_hop_skip_jump(module, images, labels, norm, eps):
    """One run answers every limit. Any query that fools the model within the budget counts."""
    from art.attacks.evasion import HopSkipJump
    from art.estimators.classification import PyTorchClassifier

    logging.getLogger("art").setLevel(logging.ERROR)
    meters, correct = [], module(images).argmax(1) == labels
    for image, label in zip(images[correct].split(1), labels[correct], strict=True):
        meters.append(meter := Meter(module, image, label, NORMS[norm], eps))
        estimator = PyTorchClassifier(
            meter, nn.CrossEntropyLoss(), tuple(image.shape[1:]), 10, clip_values=(0, 1)
        )
        peer = HopSkipJump(estimator, norm={"linf": "inf", "l2": 2}[norm], verbose=False)
        with contextlib.suppress(OutOfQueries):
            peer.generate(image.cpu().numpy(), label[None].cpu().numpy())
    return {
        limit: (
            sum(each.first_success > limit for each in meters),
            sum(each.seconds[limit] for each in meters),
        )
        for limit in QUERIES
    }


def white_box(scores, *case):
    known, _, _ = run(strongest, scores, *case)
    left, queries, seconds = run(strongest, Hidden(scores), *case)
    yield {
        "robust: white box": known,
        "class only": left,
        "gap in 100": 100 * (left - known) / len(case[0]),
        "queries/image": queries,
        "s": seconds,
    }


def hop_skip_jump(scores, *case):
    module = OnlyClass(scores)
    for limit, (theirs, their_seconds) in run_hop_skip_jump(module, *case).items():
        left, queries, seconds = run(decision, module, *case, queries=limit)
        yield {
            "limit": limit,
            "robust: HopSkipJump": theirs,
            "decision": left,
            "queries/image": queries,
            "HopSkipJump s": their_seconds,
            "decision s": seconds,
            "times as fast": their_seconds / seconds,
        }


def main():
    usual = [name for name in BUDGETS if name not in SLOW]
    commands = {
        "white-box": (white_box, [name for name in usual if name != "mnist-forest"], 100),
        "hop-skip-jump": (hop_skip_jump, usual, 12),
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=commands, nargs="?", help="both by default")
    parser.add_argument("models", nargs="*", help=", ".join(BUDGETS))
    parser.add_argument("--norm", choices=["linf", "l2"])
    parser.add_argument("--samples", type=int)
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(BUDGETS):
        parser.error(f"unknown models {sorted(unknown)}; expected some of {list(BUDGETS)}")
    if arguments.command == "white-box" and "mnist-forest" in arguments.models:
        parser.error("a forest has no white-box search")
    for title in [arguments.command] if arguments.command else commands:
        command, models, samples = commands[title]
        for name in arguments.models or models:
            scores, images, labels = prepared(name, arguments.samples or samples)
            rows = [
                {"norm": norm, "eps": eps, "images": len(images), **row}
                for norm, eps in BUDGETS[name].items()
                if arguments.norm in (None, norm)
                for row in command(scores, images, labels, norm, eps)
            ]
            show(f"{name}, beside {title}", rows)


if __name__ == "__main__":
    main()
