import pytest


@pytest.mark.parametrize("name", ["foolbox.pgd", "foolbox.ddn"])
def test_keeps_the_contract(attack_contract, name):
    attack_contract(name, steps=20)
