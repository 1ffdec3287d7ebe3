"""Runs the set-up check on the models that come with their weights, once for each set-up."""

import math
from contextlib import ExitStack
from inspect import getfile
from pathlib import Path

import numpy as np
import torch

from harness.components.progress import doing
from harness.models import setup_check
from harness.models.building import BuiltModel
from harness.models.classifier import Classifier
from harness.models.keys import model_key
from harness.models.label_readings import Labelling
from harness.models.setup import Setup
from harness.planning.experiment import Experiment
from harness.records.errors import InputError
from harness.records.outcomes import Record
from harness.storage.code_fingerprint import logic_digest
from harness.storage.fingerprint import digest
from harness.storage.seeds import seeded
from harness.storage.store import Store

# The check takes as many images as these multiplications pay for, within these limits.
MULTIPLICATIONS = 25 * 10**10
FEWEST_IMAGES, MOST_IMAGES = 32, 256
# A file that hides its layers is taken to cost this much for each value of an image.
USUAL_COST = 30_000
# Other set-ups are first tried on this share of as many images, and on at least so many.
SCREENED_SHARE, FEWEST_SCREENED = 1 / 8, 6


def check_setups(experiment: Experiment, store: Store) -> None:
    """Training fits a model to its set-up, so those that are trained here need no check."""
    for name, subject in experiment.subjects.items():
        if not subject.built.setup.check_setup or subject.model.fit:
            continue
        with experiment.suite.blame("models", name), ExitStack() as restore:
            restore.enter_context(doing(f"Checking the set-up of {name}"))
            model = subject.classifier((), restore)
            case = _case(experiment, name, model)
            key = digest(
                [logic_digest(Path(getfile(each)).read_bytes()) for each in setup_check.LOGIC],
                model_key(subject.stack(()), model.profile, store).digest,
                [case.images.cpu().numpy(), case.labels.numpy(), case.labelling],
                [case.open_keys, case.own_size, case.order, case.reject_place],
            )
            if not store.load(key):
                with seeded(0):
                    if mistake := setup_check.find_mistake(case):
                        raise InputError(mistake)
                store.save(key, Record({}, {}))


def _case(experiment: Experiment, name: str, model: Classifier) -> setup_check.Case:
    subject, test = experiment.subjects[name], experiment.data.test
    cost = model.profile.multiplications or USUAL_COST * math.prod(test.shape)
    cost *= setup_check.RANDOM_MODEL_DRAWS if model.random else 1
    count = min(max(MULTIPLICATIONS // cost, FEWEST_IMAGES), MOST_IMAGES)
    rows = np.random.default_rng(0).permutation(len(test))[:count]
    return setup_check.Case(
        network=subject.model.network,
        adapter=subject.adapter,
        order=experiment.class_orders.get(name) or tuple(range(experiment.classes)),
        classes=model.classes,
        open_keys=_open_keys(subject.built),
        images=test.take(rows).to(experiment.device),
        labels=torch.tensor(test.labels[rows]),
        labelling=Labelling(
            sources=experiment.sources,
            test=test,
            names=tuple(experiment.class_names),
            model=name,
            model_names={key: each.built.class_names for key, each in experiment.subjects.items()},
            is_stated=bool(subject.built.setup.class_names),
        ),
        own_size=experiment.sources.own_size,
        screened=max(FEWEST_SCREENED, int(SCREENED_SHARE * count)),
        one_at_a_time=model.profile.batch_dependent,
        random=model.random,
        reject_place=subject.reject_place,
    )


def _open_keys(built: BuiltModel) -> frozenset[str]:
    """The keys that the suite could add, and that could be what is wrong."""
    options = dict(built.builder.options).keys()
    keys = {*Setup.key_names()} - options | {"normalize"} & options
    if built.is_as_published:
        keys -= {"normalize", "scale", "size"}
    return frozenset(keys)
