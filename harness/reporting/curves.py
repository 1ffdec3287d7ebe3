"""Where each checkpoint of a run's models lies in its training."""

from collections.abc import Iterator, Mapping
from typing import Any

from harness.suite.checkpoint_order import runs_among, within


def places_in_curves(models: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each checkpoint's fields of a `BoardRow`. `models` is as in run.json."""
    patterns: dict[str, dict[str, str]] = {}
    for name, facts in models.items():
        if "curve" in facts:
            patterns.setdefault(facts["curve"], {})[facts["checkpoint"]] = name
    for pattern, names in patterns.items():
        for run in runs_among(names):
            curve = within(pattern, run.folder) if run.folder else pattern
            common = {"curve": curve, "order_notice": run.notice}
            for step, file in enumerate(run.files):
                own = {"checkpoint": file, "step": step, "number": run.steps.get(file)}
                yield names[file], common | own | {"is_last": file == run.last}
