"""The stages under L∞, L2 and plugins' threats: short on every image, then long on a few."""

from functools import partial

from harness_attacks.strongest.ascent import Ascent
from harness_attacks.strongest.evolution import evolve
from harness_attacks.strongest.selections import (
    best_class_of_each,
    every_image,
    every_near_class,
    while_they_fall,
    while_they_near,
)
from harness_attacks.strongest.stages import CREEP, Schedule, Stage, restart

_creep = partial(Ascent, softness=0.4, fade=1, rprop=True)
SCOUT = Stage("scout", every_image, Ascent(14, "clean", softness=0.45, step=1.5))
SOFT = Ascent(40, "random", softness=0.35, step=1.5, momentum=0, fade=1)
SOFTEST = Ascent(90, "random", softness=0.6, noise=0.5, momentum=0)
REHEATED = Ascent(50, "best", softness=0.15, step=0.7, noise=0.2)
POLISH = (
    Stage(
        "polish",
        partial(while_they_near, share=1 / 8),
        _creep(40, "best", softness=0.2, step=0.25, momentum=0.65),
    ),
    Stage(
        "polish",
        partial(while_they_near, share=1 / 8),
        Ascent(30, "best", softness=0.01, step=0.2, temperature=0, exact=True, rprop=True),
    ),
)
USUAL = Schedule(
    pilot=SCOUT,
    # These break the easy images, and learn how near each class comes for the rest.
    opening=(
        SCOUT,
        Stage(CREEP, while_they_fall, _creep(40, "clean", step=0.17)),
        Stage("scout", every_image, Ascent(24, "random", softness=0.25, noise=0.4)),
        Stage("survey", every_near_class, Ascent(14, "random", softness=0.4)),
    ),
    # They differ, so that an image that resists one meets another.
    round=(
        restart(1 / 3, REHEATED),
        restart(1 / 4, SOFT),
        restart(1 / 2, Ascent(30, "borrowed", softness=0.15, step=1)),
        restart(1 / 4, Ascent(40, "random", softness=0.03, step=1.5, noise=0.3)),
        restart(1 / 4, Ascent(100, "random", softness=0.2, step=1, noise=0.5, fade=1)),
        restart(1 / 6, SOFTEST),
        restart(1 / 5, REHEATED),
        *POLISH,
    ),
    on_ridges=(
        restart(1 / 2, _creep(100, "clean", softness=0.3, step=0.12, noise=0.02)),
        restart(1 / 2, Ascent(40, "random", softness=0.3, step=0.6, momentum=0.9, fade=1)),
        *POLISH,
    ),
    deeper=(Stage("evolution", partial(best_class_of_each, share=1 / 16), evolve),),
)
UNDER_L2 = USUAL._replace(
    round=(
        restart(1 / 2, SOFT),
        restart(1 / 3, REHEATED),
        restart(1 / 4, SOFTEST),
        restart(1 / 4, Ascent(40, "best", softness=0.35, step=1, fade=1.5)),
        *POLISH,
    )
)
