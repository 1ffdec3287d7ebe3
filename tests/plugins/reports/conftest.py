import os
import shutil
from urllib.parse import urlencode

import pytest
from hostile import CLASS_NAMES, MASKED, NOISY, PLAIN, THREAT

import harness
import toy_proofs
import toys


@pytest.fixture(scope="session")
def rich(tmp_path_factory):
    """A run with every section and export, a failure, a missed gate, and names that mean harm."""

    def brittle(task):
        if task.model.random and task.eps == 0.1:
            raise RuntimeError("<script>alert(1)</script>\x07")
        return task.images

    masked = toys.Through(before=harness.search.round_to_8_bits)
    suite = toys.suite(["fgsm", "brittle"], {PLAIN: toys.linear(), MASKED: masked})
    suite["data"]["class_names"] = CLASS_NAMES
    suite["models"][NOISY] = {"from": PLAIN, "defenses": [{"use": "noise", "sigma": 0.1}]}
    suite["threats"] = {
        THREAT: {"norm": "l2", "eps": 0.05, "target": "next"},
        "linf": {"norm": "linf", "eps": [0.005, 0.01, 0.1]},
    }
    gate = {"model": PLAIN, "threat": "linf", "eps": 0.01}
    suite |= {
        "name": "</title><b>run</b>",
        "analyses": ["transfer"],
        "expect": [gate | {"robust_accuracy_at_least": 1}, gate | {"clean_accuracy_at_least": 1}],
        "reports": {
            **dict.fromkeys(["junit", "figures", "npz", "png"]),
            **{name: {"every_table": True} for name in ("latex", "markdown")},
        },
    }
    out = tmp_path_factory.mktemp("rich")
    return harness.run(suite, out=out, progress=False, plugins=toys.plugin(brittle=brittle))


def _with_exports(suite, folder, *more):
    suite["reports"] = ["markdown", "latex", "junit", *more]
    return harness.run(suite, out=folder, progress=False, plugins=[toy_proofs.Plugin()])


@pytest.fixture(scope="session")
def wide(tmp_path_factory):
    """Loose floors, a skipped certificate, a query limit, a transformation and a union."""
    models = {"plain": toys.linear(), "nudged": toy_proofs.nudged(), "wrapped": toys.Through()}
    attacks = {"pgd": {"steps": 5}, "corner": {}, "late": {}, "later": {"use": "late", "wait": 9}}
    suite = toy_proofs.certified(attacks, models, slack=1.5)
    suite["threats"] = {
        "linf": {"norm": "linf", "eps": [0.005, 0.01]},
        "api": {"norm": "linf", "eps": 0.02, "access": "labels", "queries": 40},
        "pose": {"use": "tilt", "eps": [10 / 3, 10]},
        "l2": {"norm": "l2", "eps": 0.05},
        "any": {"use": "union", "of": {"linf": 0.01, "l2": 0.05}},
        "all": {"use": "union", "of": {"api": 0.02, "pose": 10}},
    }
    gate = {"model": "plain", "threat": "linf", "eps": 0.01}
    suite["expect"] = [gate | {"certified_accuracy_at_least": share} for share in (0.1, 0.9)]
    return _with_exports(suite, tmp_path_factory.mktemp("wide"), "npz")


@pytest.fixture(scope="session")
def exact(tmp_path_factory):
    """A feeble attack, and a certificate that proves or breaks every image."""
    suite = toy_proofs.certified({"pgd": {"steps": 1, "step_size": 0.004}}, refutes=True)
    return _with_exports(suite, tmp_path_factory.mktemp("exact"), "npz", "png")


@pytest.fixture(scope="session")
def unattacked(tmp_path_factory):
    """A statistical floor, and no attack."""
    suite = toy_proofs.certified({}, alpha=0.001)
    return _with_exports(suite, tmp_path_factory.mktemp("unattacked"))


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        on_the_path = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
        path = next(filter(None, on_the_path), playwright.chromium.executable_path)
        if not os.access(path, os.X_OK):
            pytest.skip(
                "Chromium is not on the path: run `apt-get install chromium`, "
                "or `.venv/bin/playwright install --with-deps chromium`"
            )
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Opens a run's report. The test fails on any console message, error, dialog or request."""
    incidents, pages = [], []

    def open_report(results, view="", width=1280, **options):
        url = (results.folder / "report.html").resolve().as_uri()
        page = browser.new_page(viewport={"width": width, "height": 800}, **options)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda incident: incidents.append(incident))
        page.on("request", lambda request: request.url == url or incidents.append(request))
        page.goto(f"{url}#{view if isinstance(view, str) else urlencode(view)}")
        pages.append(page)
        return page

    yield open_report
    for page in pages:
        page.close()
    assert not incidents
