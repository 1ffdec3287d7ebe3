"""The built-in model builders. Other plugins may build on `harness_models.api`."""

from harness import hookimpl


@hookimpl
def harness_models() -> dict[str, str]:
    return {
        "python": "harness_models.user_module:python",
        "cnn": "harness_models.small:cnn",
        "mlp": "harness_models.small:mlp",
        "resnet": "harness_models.resnet:resnet",
        "alexnet": "harness_models.alexnet:alexnet",
    }
