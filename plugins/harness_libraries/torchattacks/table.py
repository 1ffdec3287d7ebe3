"""Every attack of torchattacks. Options keep its names and, unless a row says so, its defaults."""

from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING

from harness_libraries.api import (
    UNTARGETED,
    WRONG_CLASSES,
    Library,
    Row,
    Square,
    centred_tiles_fit,
    channels,
    classes,
    fewer_values,
    square_images,
)

if TYPE_CHECKING:
    from harness import Setting

BOTH_NORMS = ("linf", "l2")
MINIMAL = {"kind": "minimal"}
SCORE_BASED = {"gradient": False, "scores": True}
ONE_STEP = {"one_step": True}
SQUARE = Square(centred_tiles_fit, cuts_windows=("linf",))
PerClass = partial(Row, goals=UNTARGETED, added={"n_target_classes": WRONG_CLASSES})
Iterative = partial(Row, step=("alpha", "steps"))
PatchWise = partial(
    Row, from_suite={"max_epsilon": lambda task: task.eps}, hidden=["momentum", "prob"]
)
ElasticNet = partial(
    Row,
    norms=("l1", "l2"),
    traits=MINIMAL,
    types={"max_iterations": "10 or more", "beta": "non-negative"},
    runner="elastic_net",
)


def _resizable(setting: "Setting") -> str | None:
    """A side is drawn between the images' own and that times `resize_rate`."""
    side, rate = setting.data.shape[-1], setting.options.resize_rate
    if int(side * rate) not in (0, side):
        return None
    return f"a resize_rate that gives another side, found {rate:g} for a side of {side}"


ROWS = {
    "fgsm": Row("FGSM", "one step along the gradient's sign", traits=ONE_STEP),
    "ffgsm": Row(
        "FFGSM",
        "one step from a random start",
        traits=ONE_STEP,
        scaled={"alpha": lambda task: 1.25 * task.eps},
    ),
    "rfgsm": Iterative("RFGSM", "a random step, then signed steps"),
    "bim": Iterative("BIM", "signed steps from the clean image"),
    "pgd": Iterative({"linf": "PGD", "l2": "PGDL2"}, "projected gradient descent", BOTH_NORMS),
    "pgdl2": Iterative("PGDL2", "projected gradient descent", ("l2",)),
    "eotpgd": Iterative("EOTPGD", "PGD on gradients averaged over a random model's draws"),
    "pgdrs": Iterative("PGDRS", "PGD against randomized smoothing"),
    "pgdrsl2": Iterative("PGDRSL2", "PGD against randomized smoothing", ("l2",)),
    "tpgd": Iterative("TPGD", "PGD on the KL divergence of TRADES", goals=UNTARGETED),
    "upgd": Iterative(
        "UPGD",
        "PGD with momentum and a choice of loss",
        types={"loss": ("ce", "dlr", "margin")},
        needs=[classes(4, loss="dlr")],
        runner="with_true_labels",
    ),
    "jitter": Iterative(
        "Jitter",
        "PGD on noisy, rescaled outputs",
        needs=[classes(3)],  # It divides by the largest logit, which leaves two no margin.
        runner="with_true_labels",
    ),
    "mifgsm": Iterative("MIFGSM", "signed steps with momentum"),
    "nifgsm": Iterative("NIFGSM", "signed steps with Nesterov momentum"),
    "sinifgsm": Iterative("SINIFGSM", "NIFGSM over darkened copies"),
    "vmifgsm": Iterative("VMIFGSM", "MIFGSM with variance tuning"),
    "vnifgsm": Iterative("VNIFGSM", "NIFGSM with variance tuning"),
    "difgsm": Iterative(
        "DIFGSM", "signed steps through random resizing", needs=[square_images, _resizable]
    ),
    "tifgsm": Iterative(
        "TIFGSM",
        "DIFGSM on blurred gradients",
        needs=[square_images, channels(3), _resizable],
        types={"kernel_name": ("gaussian", "linear", "uniform")},
    ),
    "pifgsm": PatchWise("PIFGSM", "patch-wise steps", goals=UNTARGETED, needs=[channels(3)]),
    "pifgsmpp": PatchWise("PIFGSMPP", "patch-wise steps, smoothed", needs=[channels(3)]),
    "apgd": Row(
        "APGD",
        "PGD that adapts its step",
        BOTH_NORMS,
        UNTARGETED,
        types={"loss": ("ce", "dlr")},
        needs=[classes(3, loss="dlr")],
        trusts_one_draw=True,
    ),
    "apgdt": PerClass(
        "APGDT",
        "APGD toward the likeliest wrong classes in turn",
        BOTH_NORMS,
        needs=[classes(4)],
        runner="toward_likeliest",
        trusts_one_draw=True,
    ),
    # Its targeted mode stops at any wrong class, and its L1 mode fails on an unset variable.
    "fab": PerClass("FAB", "projections onto the boundary", BOTH_NORMS, runner="among_likeliest"),
    "square": Row(
        "Square",
        "random search with square patches",
        BOTH_NORMS,
        traits=SCORE_BASED,
        types={"loss": ("margin", "ce")},
        scaled={"p_init": SQUARE.first_share},
        needs=[SQUARE.need],
    ),
    "autoattack": PerClass(
        "AutoAttack",
        "an ensemble with 10 steps where the reference takes 100",
        BOTH_NORMS,
        scaled={"version": lambda task: "rand" if task.model.random else "standard"},
        types={"version": ("standard", "plus", "rand")},
        needs=[classes(3), *(classes(4, version=each) for each in (None, "standard", "plus"))],
        runner="ensemble",
    ),
    "spsa": Row(
        "SPSA",
        "Adam on gradients estimated from outputs",
        traits=SCORE_BASED,
        step=("lr", "nb_iter"),
        runner="image_by_image",
    ),
    "cw": Row(
        "CW", "Carlini and Wagner with one fixed c", ("l2",), traits=MINIMAL, runner="above_zero"
    ),
    "deepfool": PerClass(
        "DeepFool",
        "steps to the nearest linearised boundary",
        ("l2",),
        traits=MINIMAL,
        runner="linearised",
        ends_on_boundary=True,
    ),
    "eaden": ElasticNet("EADEN", "elastic net, keeping the least mix of L1 and L2"),
    "eadl1": ElasticNet("EADL1", "elastic net, keeping the least L1", norms=("l1",)),
    "sparsefool": PerClass(
        "SparseFool", "DeepFool made sparse", ("l0", "l1"), traits=MINIMAL, runner="linearised"
    ),
    "jsma": Row(
        "JSMA",
        "saturates the most salient pairs of values",
        ("l0",),
        traits=MINIMAL,
        needs=[fewer_values(8192)],  # It builds tables of every pair of values.
        runner="always_targeted",
    ),
    "onepixel": Row(
        "OnePixel",
        "differential evolution over eps pixels",
        ("l0",),
        traits=SCORE_BASED,
        from_suite={"pixels": lambda task: int(task.eps)},
    ),
    "pixle": Row(
        "Pixle",
        "copies patches of pixels to other places",
        ("l0",),
        traits=MINIMAL | SCORE_BASED,
        needs=[square_images],
        types={
            "x_dimensions": "extent",
            "y_dimensions": "extent",
            "pixel_mapping": (
                "random",
                "similarity",
                "similarity_random",
                "distance",
                "distance_random",
            ),
        },
        runner="image_by_image",
    ),
    "gn": Row("GN", unavailable="its Gaussian noise has no bound"),
    "vanila": Row("VANILA", unavailable="it returns the clean images"),
    "lgv": Row("LGV", unavailable="it trains the model, and models here are never changed"),
    "multiattack": Row(
        "MultiAttack", unavailable="list its attacks in the suite and read the worst-case row"
    ),
}


def _runners() -> ModuleType:
    from harness_libraries.torchattacks import runners

    return runners


def _seed(_: object) -> int:
    """These attacks reseed torch's global generator, so they are given the seed that it has."""
    import torch

    return torch.initial_seed()


TORCHATTACKS = Library(
    owner="torchattacks'",
    module="torchattacks",
    requirement="torchattacks>=3.5.1",
    attacks_folder="attacks",
    runners=_runners,
    rows=ROWS,
    from_suite={
        "eps": lambda task: task.eps,
        "norm": lambda task: task.norm.name.capitalize(),
        "n_classes": lambda task: task.model.classes,
        "seed": _seed,
    },
    hidden=["verbose", "eps_for_division"],
    types={
        **dict.fromkeys(["c", "lam", "nsig", "scale"], "positive"),
        **dict.fromkeys(["decay", "kappa", "noise_sd", "overshoot", "std"], "non-negative"),
        **dict.fromkeys(["diversity_prob", "gamma", "p_init", "rho"], "fraction"),
        "theta": "real",
        "noise_type": ("guassian", "uniform"),  # Spelt as in the library.
    },
)
