"""How many passes `strongest` takes, for estimates of the time. Its stages adapt, so roughly."""

from harness import Setting, Transformation
from harness.search import Work
from harness_attacks.decision.attack import QUERIES
from harness_attacks.square import work_of_queries
from harness_attacks.strongest.gradient_free import SQUARE_STAGES
from harness_attacks.strongest.incumbents import fewest_rows
from harness_attacks.transformations.search import MANY_PARAMETERS, MOST_POINTS

# For each unit of effort, on a model that withstands: gradients for each image, and calls.
GRADIENTS, CALLS = 450, 1500
# Stages fill their smallest batch even for one image. That adds as much as this many such batches.
FILLED_BATCHES, SPARSE_FILLED_BATCHES = 3, 1
# On a random model a step takes fewer draws than a usual gradient, and no batch is filled.
RANDOM_SHARE = 1 / 3


def work(setting: Setting) -> Work:
    threat, model, effort = setting.threat, setting.model, setting.options.effort
    if isinstance(threat, Transformation):
        parameters = min(max(len(threat.limits(1)), 3), MANY_PARAMETERS)
        points = threat.queries or effort * parameters * MOST_POINTS
        return Work(1, points, gradients=False, calls=points / 8)
    if threat.access != "gradients":
        return work_of_queries(setting, threat.queries or effort * QUERIES)
    if not model.differentiable:
        queries = QUERIES + sum(stage.queries for stage in SQUARE_STAGES)
        return work_of_queries(setting, effort * queries)
    is_sparse = threat.name in ("l1", "l0", "patch")
    if model.random and not is_sparse:
        return Work(1, effort * RANDOM_SHARE * GRADIENTS)
    filled = fewest_rows(model) * (SPARSE_FILLED_BATCHES if is_sparse else FILLED_BATCHES)
    most = effort * GRADIENTS
    return Work(1, most, per_chunk=filled * most, calls=effort * CALLS)
