"""A few plain steps before any diagnosis, which on a large model costs more than easy images do."""

from dataclasses import replace

from torch import Tensor

from harness import Task
from harness_attacks.adaptive.surrogates import ROUTES
from harness_attacks.diagnosis import Adaptation, Diagnosis
from harness_attacks.pgd import pgd
from harness_attacks.strongest.incumbents import LARGE_MODEL

GLANCE = "glance"
# With more images than this, the diagnosis is a small share anyway.
FEW_IMAGES = 32
STEPS = 20


def glance(task: Task) -> Tensor | None:
    """What `pgd` finds, where that is worth trying first."""
    model = task.model
    is_costly = model.profile.multiplications >= LARGE_MODEL and len(task.images) <= FEW_IMAGES
    if not is_costly or model.random or not model.differentiable:
        return None
    return pgd(replace(task, notes={}), steps=STEPS)


def all_broken_at_a_glance(task: Task) -> Diagnosis:
    return Diagnosis(
        adaptations=(Adaptation(code="own-gradient", why=ROUTES["own-gradient"]),),
        broken_by={GLANCE: len(task.images)},
        stage_per_image=(GLANCE,) * len(task.images),
    )
