"""Classifiers with error-correcting output codes, and Zhang et al.'s attacks on them.

Other plugins may build on `harness_ecoc.api`.
"""

from harness import hookimpl


@hookimpl
def harness_models() -> dict[str, str]:
    return {
        "ecoc": "harness_ecoc.builders:ecoc",
        "ecoc-softmax": "harness_ecoc.builders:ecoc_softmax",
        "ecoc-python": "harness_ecoc.own_network:ecoc_python",
    }


@hookimpl
def harness_attacks() -> dict[str, str]:
    return {"ecoc-bit": "harness_ecoc.bit_attack:ecoc_bit"}


@hookimpl
def harness_analyses() -> dict[str, str]:
    return {"ecoc": "harness_ecoc.analysis:EcocAnalysis"}


@hookimpl
def harness_sections() -> dict[str, str]:
    return {"ecoc": "harness_ecoc.sections:ecoc_sections"}
