"""The test kit's fixtures. pytest loads this everywhere, so it imports nothing heavy."""

from collections.abc import Callable
from typing import Any

import pytest

CHECKS = ("budget_and_bounds", "inputs_untouched", "same_seed", "targeted", "batch_of_one")
THREAT_CHECKS = (
    *("no_change_is_free", "nearest_is_allowed", "inputs_untouched"),
    *("each_image_alone", "searched_by_default"),
)


@pytest.fixture(params=CHECKS)
def attack_contract(request: pytest.FixtureRequest) -> Callable[..., None]:
    """`attack_contract(name_or_function, *threats, **options)` runs once for each check."""

    def check(attack: str | Callable[..., Any], /, *threats: Any, **options: Any) -> None:
        from harness.authoring.contract import Contract

        getattr(Contract(attack, options, threats), request.param)()

    return check


@pytest.fixture(params=THREAT_CHECKS)
def threat_contract(request: pytest.FixtureRequest) -> Callable[[Any], None]:
    """`threat_contract(threat)`, for a threat with a budget, runs once for each check."""

    def check(threat: Any) -> None:
        from harness.authoring.threat_contract import ThreatContract

        getattr(ThreatContract(threat), request.param)()

    return check
