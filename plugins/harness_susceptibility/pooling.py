"""The answer for a recipe, from those of its seeds.

Seeds flip much the same images, so their flips are no independent sample. Shares are pooled, but a
measure is tested seed by seed.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness_reports.api import listed
from harness_susceptibility.answer import FEWEST_FLIPS, Answer, Landing


@dataclass(frozen=True)
class PooledLanding(Landing):
    """`count` is that of all the recipe's seeds, and `seeds` has those with a flip."""

    seeds: Sequence[Landing]
    count: int

    @property
    def oracle(self) -> float:
        return sum(each.oracle * each.total for each in self.seeds) / self.total

    def hits(self, measure: str) -> int:
        return sum(each.hits(measure) for each in self.seeds)

    @property
    def believed(self) -> list[str]:
        return [measure for measure, votes in self._votes.items() if votes == self.count]

    @property
    def close(self) -> list[str]:
        rivals = {name for each in self.seeds for name in (*each.best, *each.close)}
        return [name for name in self.chose if name in rivals and name not in self.best]

    @property
    def disbelief(self) -> str:
        if all(each.total < FEWEST_FLIPS for each in self.seeds):
            return "No seed has enough flips to say which measure to believe."
        votes = [f"{name} for {count}" for name, count in self._votes.most_common()]
        if not votes:
            return "Believe no measure here: none clearly beats chance for any seed."
        return (
            f"No measure is to be believed for all {self.count} seeds: the best one that clearly "
            f"beats chance is {listed(votes)} of them."
        )

    @property
    def _votes(self) -> Counter[str]:
        return Counter(name for each in self.seeds for name in each.believed)


def pooled(recipe: str, seeds: Sequence[Answer]) -> Answer:
    failed = list(dict.fromkeys(attack for each in seeds for attack in each.failed))
    expected = np.mean([each.expected for each in seeds], axis=0)
    expected /= expected.sum() or 1
    if not (landings := [each.landing for each in seeds if each.landing]):
        reasons = dict.fromkeys(each.why_untested.replace(each.model, recipe) for each in seeds)
        why = ", or ".join(reasons) + ", by seed" * (len(reasons) > 1)
        return Answer(recipe, seeds[0].names, None, expected, why, failed)
    first = landings[0]
    landing = PooledLanding(
        listed(dict.fromkeys(each.attack for each in landings)),
        np.sum([each.flips for each in landings], axis=0),
        {name: own for name, own in first.chose.items() if all(name in x.chose for x in landings)},
        first.k,
        landings,
        len(seeds),
    )
    which = f"{len(landings)} of " * (len(landings) < len(seeds))
    name = f"{recipe} (summed over {which}its {len(seeds)} seeds)"
    return Answer(name, seeds[0].names, landing, expected, failed=failed)
