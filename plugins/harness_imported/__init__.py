"""Models made elsewhere: published ones by name, and files of other formats."""

from harness import hookimpl


@hookimpl
def harness_models() -> dict[str, str]:
    return {
        "torchvision": "harness_imported.torchvision_models:torchvision_model",
        "timm": "harness_imported.timm_models:timm_model",
        "huggingface": "harness_imported.huggingface_models:huggingface_model",
        "torchscript": "harness_imported.torch_files:torchscript",
        "torch-export": "harness_imported.torch_files:torch_export",
        "sklearn": "harness_imported.sklearn_files:sklearn_model",
        "onnx": "harness_imported.onnx_files:onnx_model",
    }
