"""Other libraries' attacks: ART, torchattacks and the reference AutoAttack.

`harness_libraries.api` turns a table of any library's attack classes into components.
"""

from harness import hookimpl


@hookimpl
def harness_attacks() -> dict[str, str]:
    return {"autoattack": "harness_libraries.autoattack:autoattack"}
