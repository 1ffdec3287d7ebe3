"""The built-in sources of images."""

from harness import hookimpl


@hookimpl
def harness_datasets() -> dict[str, str]:
    return {
        "digits": "harness_data.digits:digits",
        "mnist": "harness_data.mnist:mnist",
        "fashion-mnist": "harness_data.mnist:fashion_mnist",
        "cifar10": "harness_data.cifar:cifar10",
        "cifar100": "harness_data.cifar:cifar100",
        "gtsrb": "harness_data.gtsrb:gtsrb",
        "npz": "harness_data.npz:npz",
        "folder": "harness_data.folder:folder",
        "csv": "harness_data.label_table:label_table",
        "python": "harness_data.objects:python",
    }


@hookimpl
def harness_defaults() -> dict[str, list[str]]:
    return {"source_for_objects": ["python"], "builder_for_objects": ["python"]}
