"""Which classes will attacks land in? Pan, Islam, Ahmed and Rajan's analysis, and one more measure.

Other plugins may add measures with `harness_susceptibility.api`.
"""

from harness import hookimpl


@hookimpl
def harness_measures() -> dict[str, str]:
    return {
        "tsne": "harness_susceptibility.tsne:tsne",
        "euclidean": "harness_susceptibility.centroids:euclidean",
        "euclidean-cosine": "harness_susceptibility.centroids:euclidean_cosine",
        "hopping": "harness_susceptibility.hopping:hopping",
        "boundary": "harness_susceptibility.boundary:boundary",
    }


@hookimpl
def harness_analyses() -> dict[str, str]:
    return {"susceptibility": "harness_susceptibility.analysis:Susceptibility"}


@hookimpl
def harness_sections() -> dict[str, str]:
    return {"susceptibility": "harness_susceptibility.sections:susceptibility"}
