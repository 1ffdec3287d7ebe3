"use strict";
const controls = document.getElementById("controls");
const switched = document.querySelectorAll("[data-threat], [data-models]");

function showChosen() {
  const choices = new FormData(controls);
  const threat = choices.get("threat");
  const eps = choices.get(`eps${threat}`);
  const models = new Set(choices.getAll("model"));
  for (const element of switched) {
    const needs = element.dataset;
    const shown =
      (needs.threat ?? threat).split(" ").includes(threat) &&
      (needs.eps ?? eps) === eps &&
      (needs.models?.split(" ") ?? []).every((model) => models.has(model));
    element.toggleAttribute("hidden", !shown);
  }
  const all = controls.querySelectorAll("[name=model]").length;
  controls.elements.count.value = models.size < all ? `${models.size} of ${all}` : "";
  const chosen = controls.querySelector(`[name=eps${threat}]:checked`).parentElement;
  chosen.parentElement.scrollLeft = chosen.offsetLeft - chosen.parentElement.clientWidth / 2;
}

function numberIn(cell) {
  return parseFloat(cell.textContent.replace("∞", "Infinity").replace("−", "-").replace(/[,<]/g, ""));
}

function sortBy(heading) {
  const isText = heading.classList.contains("text");
  const before = heading.getAttribute("aria-sort");
  const rising = before ? before === "descending" : isText;
  const body = heading.closest("table").tBodies[0];
  const rows = [...body.rows].sort((...pair) => {
    const [a, b] = pair.map((row) => row.cells[heading.cellIndex]);
    const [x, y] = [numberIn(a), numberIn(b)];
    // A missing figure comes last in either direction.
    if (!isText && (isNaN(x) || isNaN(y))) return isNaN(x) - isNaN(y);
    const order = (isText && (isNaN(x) || isNaN(y))) || x === y
      ? a.textContent.localeCompare(b.textContent, "en", { numeric: true })
      : x - y;
    return rising ? order : -order;
  });
  body.append(...rows);
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", rising ? "ascending" : "descending");
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("th button")) sortBy(target.parentElement);
  if (!target.closest("#controls details")) controls.querySelector("details").open = false;
});
addEventListener("beforeprint", () => {
  for (const each of document.querySelectorAll("#findings details")) each.open = true;
});
controls.addEventListener("change", showChosen);
controls.hidden = false;
showChosen();
