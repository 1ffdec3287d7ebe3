"""Finds the suites that come with the package."""

from pathlib import Path


def shipped_suites() -> dict[str, Path]:
    """They are inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    folder = package / "suites" if (package / "suites").is_dir() else package.parent / "suites"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}
