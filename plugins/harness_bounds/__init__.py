"""Proofs by bound propagation."""

from harness import hookimpl


@hookimpl
def harness_certificates() -> dict[str, str]:
    return {"bounds": "harness_bounds.certificate:bounds"}
