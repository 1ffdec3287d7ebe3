"""Every image attack of ART. Options keep its names and, unless a row says so, its defaults."""

import math
from functools import partial
from types import ModuleType

from harness_libraries.api import (
    TARGETED,
    UNTARGETED,
    WRONG_CLASSES,
    Library,
    Row,
    Square,
    at_most,
    batch_limit,
    classes,
    more_values,
    square_images,
)
from harness_libraries.needs import rows_and_columns

NORMS = {"linf": math.inf, "l2": 2, "l1": 1, "l0": 0}
L2, TWO_NORMS, THREE_NORMS = ("l2",), ("linf", "l2"), ("linf", "l2", "l1")
MINIMAL = {"kind": "minimal"}
NO_GRADIENT = {"gradient": False}
SCORE_BASED = NO_GRADIENT | {"scores": True}
# These start from, or steer by, an image of the target class.
READS_DATA = {"reads_data": True}
DECISION_BASED = MINIMAL | NO_GRADIENT | READS_DATA
NO_NORM = "no L∞, L2, L1 or L0 budget bounds it: "
FREE_SHAPE = "no budget bounds it: it designs stickers of any shape, on the outline of an object"
SQUARE = Square(tiles_fit=lambda height, width: height - height % 5 <= width, spare=1)

Iterative = partial(Row, step=("eps_step", "max_iter"))
# Their step starts at twice the budget, as in the papers, and they shrink it themselves.
Adaptive = partial(
    Row,
    norms=THREE_NORMS,
    scaled={"eps_step": lambda task: 2 * task.eps},
    types={"loss_type": ("cross_entropy", "difference_logits_ratio")},
    needs=[classes(3, loss_type="difference_logits_ratio")],
    trusts_one_draw=True,
)
Universal = partial(Row, norms=THREE_NORMS, hidden=["batch_size"], runner="universal")
# The other strategy, CMA-ES, seeds itself from the clock.
Evolved = partial(Row, traits=SCORE_BASED, runner="evolved")
# ART's rate of 5 is for pixels up to 255.
PATCH_RATE = 5 / 255
Sticker = partial(
    Row,
    norms=("patch",),
    from_suite={
        "patch_shape": lambda task: (task.images.shape[1], int(task.eps), int(task.eps)),
        "scale_max": lambda task: task.eps / min(task.images.shape[2:]),
        # ART refuses two equal scales.
        "scale_min": lambda task: (task.eps - 1e-6) / min(task.images.shape[2:]),
    },
    defaults={"learning_rate": PATCH_RATE},
    added={"placements": 64},
    hidden=["batch_size", "patch_location"],
    types={"rotation_max": "non-negative"},
    needs=[rows_and_columns, at_most("rotation_max", lambda _: 180, "half a turn")],
    runner="sticker",
)

ROWS = {
    "fgsm": Row(
        "FastGradientMethod",
        "one step along the gradient",
        THREE_NORMS,
        traits={"one_step": True},
        hidden=["eps_step", "minimal"],
    ),
    "bim": Iterative("BasicIterativeMethod", "signed steps from the clean image"),
    "pgd": Iterative("ProjectedGradientDescent", "projected gradient descent", THREE_NORMS),
    "mim": Iterative("MomentumIterativeMethod", "PGD with momentum", THREE_NORMS),
    "apgd": Adaptive("AutoProjectedGradientDescent", "PGD that adapts its step"),
    "acg": Adaptive("AutoConjugateGradient", "APGD along conjugate gradients"),
    "reacg": Adaptive("RescalingAutoConjugateGradient", "ACG with rescaled gradients"),
    "autoattack": Adaptive(
        "AutoAttack",
        "APGD, DeepFool and Square, which is not the reference ensemble",
        norms=TWO_NORMS,
        goals=UNTARGETED,
        hidden=["attacks", "estimator_orig", "parallel_pool_size"],
        needs=[classes(3)],
        runner="ensemble",
        trusts_one_draw=False,  # Its runner sees to that, for each member.
    ),
    "square": Row(
        "SquareAttack",
        "random search with square patches",
        TWO_NORMS,
        UNTARGETED,
        SCORE_BASED,
        hidden=["adv_criterion", "loss"],
        scaled={"p_init": SQUARE.first_share},
        needs=[SQUARE.need],
    ),
    "feature-adversaries": Iterative(
        "FeatureAdversariesPyTorch",
        "matches the last hidden layer to an image of the target class",
        goals=TARGETED,
        traits=READS_DATA,
        step=("step_size", "max_iter"),
        from_suite={"delta": lambda task: task.eps},
        hidden=["optimizer", "optimizer_kwargs", "layer"],
        types={"step_size": "positive"},
        runner="feature_adversaries",
    ),
    "universal": Universal(
        "UniversalPerturbation",
        "one perturbation for a whole chunk of images",
        goals=UNTARGETED,
        types={
            "attacker": ("bim", "carlini", "carlini_inf", "deepfool", "ead", "fgsm", "pgd"),
            "delta": "fraction",
        },
    ),
    "targeted-universal": Universal(
        "TargetedUniversalPerturbation",
        "one perturbation for a chunk's images of each target",
        goals=TARGETED,
        types={"attacker": ("fgsm",), "delta": "fraction"},
    ),
    "vat": Row(
        "VirtualAdversarialMethod",
        "the direction that changes the probabilities most, by finite differences",
        L2,
        UNTARGETED,
        SCORE_BASED,
        defaults={"finite_diff": 0.01},  # ART's 1e-6 is lost in float32 rounding.
        runner="on_probabilities",
    ),
    "threshold": Evolved(
        "ThresholdAttack",
        "differential evolution over every value",
        from_suite={"th": lambda task: int(task.eps * 255 + 1e-6), "es": lambda _: 1},
    ),
    "pixel": Evolved(
        "PixelAttack",
        "differential evolution over eps pixels",
        ("l0",),
        from_suite={"th": lambda task: int(task.eps), "es": lambda _: 1},
    ),
    "cw": Row("CarliniL2Method", "Carlini and Wagner with a line search", L2, traits=MINIMAL),
    # Its targeted mode keeps only the images that miss the target.
    "cw-linf": Row(
        "CarliniLInfMethod",
        "Carlini and Wagner under a falling bound",
        goals=UNTARGETED,
        traits=MINIMAL,
    ),
    "cw-l0": Row(
        "CarliniL0Method",
        "Carlini and Wagner on ever fewer values",
        ("l0",),
        traits=MINIMAL,
        hidden=["mask"],
    ),
    "elasticnet": Row(
        "ElasticNet",
        "Carlini and Wagner with an L1 penalty",
        ("l1", "l2"),
        traits=MINIMAL,
        types={"decision_rule": ("EN", "L1", "L2")},
    ),
    "deepfool": Row(
        "DeepFool",
        "steps to the nearest linearised boundary",
        L2,
        UNTARGETED,
        MINIMAL,
        scaled={"nb_grads": lambda task: min(task.model.classes, 1 + WRONG_CLASSES)},
        types={"epsilon": "non-negative", "nb_grads": "2 or more"},
        runner="deepfool",
        ends_on_boundary=True,
    ),
    "newtonfool": Row(
        "NewtonFool",
        "Newton steps on the true class's output",
        L2,
        UNTARGETED,
        MINIMAL,
        needs=[classes(3)],  # It aims at an output of 1 / classes, which with two is no error.
    ),
    "jsma": Row(
        "SaliencyMapMethod",
        "raises the most salient pairs of values",
        ("l0",),
        traits=MINIMAL,
        types={"theta": "real", "gamma": "fraction"},
        needs=[more_values(2)],
        runner="always_targeted",
    ),
    "brendel-bethge": Row(
        "BrendelBethgeAttack",
        "follows the boundary by its gradient",
        (*THREE_NORMS, "l0"),
        traits=MINIMAL | READS_DATA | {"requires": {"numba": "numba>=0.60"}},
        hidden=["batch_size", "init_size"],
        runner="brendel_bethge",
        ends_on_boundary=True,
    ),
    "zoo": Row(
        "ZooAttack",
        "Carlini and Wagner by finite differences",
        L2,
        traits=MINIMAL | SCORE_BASED,
        # Resizing blurs the clean image, and a batch mixes up the coordinates of its images.
        from_suite={"use_resize": lambda _: False, "batch_size": lambda _: 1},
        scaled={"nb_parallel": lambda task: min(128, task.images[0].numel())},
        needs=[at_most("nb_parallel", math.prod, "the values in an image")],
    ),
    "simba": Row(
        "SimBA",
        "tries one direction at a time",
        L2,
        traits=MINIMAL | SCORE_BASED,
        hidden=["batch_size"],
        types={"attack": ("dct", "px"), "order": ("random", "diag")},
        scaled={"freq_dim": lambda task: min(4, task.images.shape[-1])},
        needs=[square_images, at_most("freq_dim", lambda shape: shape[-1], "the images' side")],
        runner="on_probabilities",
    ),
    "boundary": Row(
        "BoundaryAttack",
        "a random walk along the boundary",
        L2,
        traits=DECISION_BASED,
        runner="from_the_far_side",
        ends_on_boundary=True,
    ),
    "hopskipjump": Row(
        "HopSkipJump",
        "estimates the boundary's normal from decisions",
        TWO_NORMS,
        traits=DECISION_BASED,
        runner="from_the_far_side",
        ends_on_boundary=True,
    ),
    # Its targeted search bisects in the wrong direction.
    "signopt": Row(
        "SignOPTAttack",
        "turns a ray toward the nearest boundary, from decisions",
        L2,
        UNTARGETED,
        MINIMAL | NO_GRADIENT,
        hidden=["eval_perform"],
        runner="with_three_classes",
        ends_on_boundary=True,
    ),
    "geoda": Row(
        "GeoDA",
        "estimates the boundary's normal in low frequencies, from decisions",
        TWO_NORMS,
        UNTARGETED,
        DECISION_BASED,
        needs=[square_images],
        runner="geoda",
    ),
    "patch": Sticker("AdversarialPatch", "a disc that is trained to work in any place"),
    "patch-pytorch": Sticker(
        "AdversarialPatchPyTorch",
        "a square that is trained to work in any place",
        defaults={"learning_rate": PATCH_RATE, "rotation_max": 0.0, "patch_type": "square"},
        types={
            "patch_type": ("square", "circle"),
            "optimizer": ("Adam", "pgd"),
            "distortion_scale_max": "fraction",
        },
    ),
    "spatial": Row(
        "SpatialTransformation",
        "a grid of turns and whole shifts",
        ("spatial",),
        UNTARGETED,
        NO_GRADIENT | {"passes": 775},
        hidden=["max_rotation", "max_translation"],
        defaults={"num_rotations": 31, "num_translations": 5},  # ART's grid is a single pose.
        runner="spatial",
    ),
    "composite": Row(
        "CompositeAdversarialAttackPyTorch", unavailable=NO_NORM + "it recolours and rotates"
    ),
    "graphite": Row("GRAPHITEWhiteboxPyTorch", unavailable=FREE_SHAPE),
    "graphite-blackbox": Row("GRAPHITEBlackbox", unavailable=FREE_SHAPE),
    "laser": Row("LaserAttack", unavailable=NO_NORM + "it draws a beam of light"),
    "shadow": Row("ShadowAttack", unavailable=NO_NORM + "it only penalises roughness and colour"),
    "wasserstein": Row("Wasserstein", unavailable=NO_NORM + "it moves mass between pixels"),
    "decision-tree": Row(
        "DecisionTreeAttack", unavailable="it walks a tree's nodes, and attacks see only outputs"
    ),
    "hclu": Row("HighConfidenceLowUncertainty", unavailable="it needs a GPy Gaussian process"),
    "lowprofool": Row("LowProFool", unavailable="it is for tables, with a weight for each column"),
}


def _runners() -> ModuleType:
    from harness_libraries.art import runners

    return runners


ART = Library(
    owner="ART's",
    module="art",
    requirement="adversarial-robustness-toolbox>=1.20",
    attacks_folder="attacks/evasion",
    runners=_runners,
    rows=ROWS,
    from_suite={
        "eps": lambda task: task.eps,
        "norm": lambda task: NORMS[task.norm.name],
        "targeted": lambda task: task.targeted,
        "verbose": lambda _: False,
    },
    scaled={"batch_size": batch_limit},
    hidden=["random_eps", "summary_writer"],
    types={
        **dict.fromkeys(["decrease_factor", "lr_decay", "p_init", "step_adapt"], "fraction"),
        **dict.fromkeys(["decay", "momentum"], "non-negative"),
        "attacker_params": "mapping",
    },
)
