"""The size of report.html, and how quickly its image browser answers, with 10,000 images.

python benchmarks/image_browser.py [FOLDER]

With a folder, the run is kept there. It needs Playwright and `chromium` on the path.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import harness
from common import data_entry, show, timed

# Milliseconds from a click or an input until the frame after the browser has answered.
TIME = """async ([selector, value]) => {
  const [start, element] = [performance.now(), document.querySelector(selector)];
  if (value === null) element.click();
  else {
    element.value = value;
    element.dispatchEvent(new Event("input", { bubbles: true }));
  }
  do await new Promise(requestAnimationFrame);
  while (document.querySelector("#images[aria-busy=true]"));
  return performance.now() - start;
}"""
STEPS = {
    "filter by outcome": ("[name=outcome]", "broken"),
    "search": ("[name=find]", "5-9000"),
    "open an image": ("#listed button", None),
    "switch the budget": ("[name=eps0]:not(:checked)", None),
}


def measure(folder):
    blurs = [[{"use": "gaussian-blur", "sigma": 0.3 + 0.2 * step}] for step in range(4)]
    suite = {
        "data": data_entry("mnist", 10_000),
        "models": {
            "mlp": {"use": "mlp", "hidden": 32, "train": {"epochs": 1}},
            **{f"blur-{n}": {"from": "mlp", "defenses": each} for n, each in enumerate(blurs)},
        },
        "threats": {"linf": {"norm": "linf", "eps": ["2/255", "4/255", "8/255", "16/255"]}},
        "attacks": {"fgsm": {}, "pgd": {"steps": 2}},
    }
    if not (folder / "run.json").exists():
        harness.run(suite, out=folder, progress=False)
    seconds, path = timed(harness.report, folder)[1], folder / "report.html"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(path.resolve().as_uri())
        page.wait_for_selector("#images[aria-busy=false]")
        times = {"load": page.evaluate("performance.now()")}
        times |= {name: page.evaluate(TIME, step) for name, step in STEPS.items()}
    title = f"The page has {path.stat().st_size / 1e6:.1f} MB and is written in {seconds:.1f} s"
    show(title, [{"step": name, "ms": each} for name, each in times.items()])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(sys.argv[1] if sys.argv[1:] else scratch))
