"""What an adaptive attack learned about a model, as it is kept in the attack's notes."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

# The adaptations that found scores behind the model's output.
LOOKS_INSIDE = frozenset(
    {"bridge", "hidden-logits", "rebuilt", "saturated"}
    | {"straight-through", "transfer", "unblocked", "vote"}
)
# Those that show that the model's own gradient would not do.
DETOURS = LOOKS_INSIDE | {"probabilities", "random"}
# The gradient was only a guess, so the search went on as if there were none.
ROUGH = "rough-gradient"
# Those under which a rebuilt gradient may miss what the model hides.
INCOMPLETE = frozenset({"partly-blocked", ROUGH})


class Adaptation(BaseModel):
    model_config = ConfigDict(frozen=True)

    code: str
    why: str


class Diagnosis(BaseModel):
    """Of one chunk of images. An attack that noted nothing has an empty one."""

    model_config = ConfigDict(frozen=True)

    adaptations: tuple[Adaptation, ...] = ()
    # How many images each stage broke, and which stage broke each image.
    broken_by: dict[str, int] = {}
    stage_per_image: tuple[str | None, ...] = ()
    gradient_free_stages: tuple[str, ...] = ()
    # Why the images that are left may have met only a search without gradients.
    hampered: str | None = None
    # How many images its last restarts broke, if the effort ended before they stopped doing so.
    unsettled: int = 0
    # What `decision` spent on each image.
    queries_per_image: tuple[int, ...] = ()

    @classmethod
    def of(cls, notes: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(notes)
        except ValueError:  # Another attack's notes, which use one of these names in its own way.
            return cls()

    def as_notes(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)

    @property
    def codes(self) -> set[str]:
        return {each.code for each in self.adaptations}

    @property
    def _needed(self) -> set[str]:
        """A model that was rebuilt only to blur its activations has hidden nothing."""
        return self.codes - {"rebuilt"} if "own-gradient" in self.codes else self.codes

    @property
    def why_not_rebuilt(self) -> str | None:
        return next((each.why for each in self.adaptations if each.code == "not-rebuilt"), None)

    @property
    def used_own_gradient(self) -> bool:
        return bool({"own-gradient", *INCOMPLETE} & self.codes)

    @property
    def looked_inside(self) -> bool:
        return bool(self._needed & LOOKS_INSIDE) and not INCOMPLETE & self.codes

    @property
    def made_a_detour(self) -> bool:
        return bool(self._needed & DETOURS)

    @property
    def was_misled(self) -> bool:
        """Whether it had a gradient to follow, and was hampered all the same."""
        return bool(self.hampered and self.codes and not {"no-gradient", ROUGH} & self.codes)

    @property
    def broken_without_gradients(self) -> int:
        return sum(self.broken_by.get(stage, 0) for stage in self.gradient_free_stages)
