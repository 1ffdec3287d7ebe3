import subprocess
import sys
from pathlib import Path


def test_models_whose_weights_cannot_be_moved():
    checks = Path(__file__).with_name("files_on_mock_gpu.py")
    done = subprocess.run([sys.executable, "-m", "pytest", checks], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
