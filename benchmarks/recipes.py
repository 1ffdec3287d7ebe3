"""How often the test of two recipes finds a difference, in simulated trainings.

    python benchmarks/recipes.py [--rounds 2000]

An image holds if its hardness, the recipe's taste for it, and the seed's luck and noise add up to
less than the recipe's lead. Without a lead both recipes hold half of all images.
"""

import argparse

import numpy as np

from common import show
from harness.reporting import paired_test, recipe_test

IMAGES = 1000
# The seeds of each recipe, and the standard deviation of their luck.
CASES = [
    ((3, 3), (0, 0)),
    ((3, 3), (0.05, 0.05)),
    ((3, 3), (0.15, 0)),
    ((2, 2), (0.15, 0)),
    ((5, 5), (0.05, 0.05)),
    ((3, 1), (0.05, 0.05)),
]
LEAD = 0.28


def trained(random, hardness, seeds, luck, lead):
    taste, noise = 0.3 * random.normal(size=IMAGES), 0.3 * random.normal(size=(seeds, IMAGES))
    return (hardness + taste + noise + luck * random.normal(size=(seeds, 1)) < lead).astype(float)


def rates(seeds, luck, lead, rounds):
    random, found = np.random.default_rng(1), []
    for _ in range(rounds):
        hardness = random.normal(size=IMAGES)
        a = trained(random, hardness, seeds[0], luck[0], lead)
        b = trained(random, hardness, seeds[1], luck[1], 0)
        tests = recipe_test(a, b), paired_test(a[0], b[0])
        found.append([*(each.significant for each in tests), a.mean() - b.mean()])
    return np.mean(found, 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2000)
    rounds, rows = parser.parse_args().rounds, []
    for seeds, luck in CASES:
        ours, one_seed, _ = rates(seeds, luck, 0, rounds)
        found, _, lead = rates(seeds, luck, LEAD, rounds // 4)
        rows.append(
            {
                "seeds": seeds,
                "luck": luck,
                "false alarms": f"{ours:.1%}",
                "with one seed each": f"{one_seed:.1%}",
                "a lead of": f"{lead:.1%}",
                "is found": f"{found:.0%}",
            }
        )
    show("The test of two recipes", rows)
