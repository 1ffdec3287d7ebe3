// The switches, the address, sorting, focus and printing.
const byId = (id) => document.getElementById(id);
const controls = byId("controls");
const menu = controls.querySelector("details");
const threats = [...controls.querySelectorAll("[name=threat]")];
const boxes = [...controls.querySelectorAll(".menu input")].sort((a, b) => a.value - b.value);
const modelBoxes = boxes.filter((each) => each.name === "model");
const familyBoxes = boxes.filter((each) => each.name === "family");
const filters = [...(byId("filters")?.elements ?? [])];
const switched = document.querySelectorAll("[data-views], [data-models]");
let section = "";

const chosenThreat = () => threats.find((each) => each.checked);
const budgetsOf = (threat) => [...controls.querySelectorAll(`[name=eps${threat.value}]`)];
const chosenBudget = () => budgetsOf(chosenThreat()).find((each) => each.checked);
const namesOf = (inputs) => inputs.map((each) => each.dataset.name);
const membersOf = (box) => box.dataset.members?.split(" ").map((each) => boxes[each]) ?? [box];

// A recipe or a curve that is hidden whole stands for its members.
function hiddenModels() {
  const [said, hidden] = [new Set(), []];
  for (const box of [...familyBoxes, ...modelBoxes]) {
    if (box.checked || membersOf(box).every((each) => said.has(each))) continue;
    hidden.push(box);
    for (const each of membersOf(box)) said.add(each);
  }
  return namesOf(hidden);
}

// Only models hold the state. A family's box sets its members, and then follows them.
function check(input, checked) {
  for (const each of membersOf(input)) each.checked = checked;
}

function showChosen() {
  const view = chosenBudget().value;
  for (const box of familyBoxes) {
    box.checked = membersOf(box).some((each) => each.checked);
    box.indeterminate = box.checked && membersOf(box).some((each) => !each.checked);
  }
  for (const element of switched) {
    const { views, models } = element.dataset;
    const shown =
      (views ?? view).split(" ").includes(view) &&
      (models?.split(" ") ?? []).every((model) => boxes[model].checked);
    element.toggleAttribute("hidden", !shown);
  }
  const [hidden, shown] = [hiddenModels(), modelBoxes.filter((each) => each.checked)];
  controls.elements.count.value = hidden.length ? `${shown.length} of ${modelBoxes.length}` : "";
  byId("hidden-models").hidden = !hidden.length;
  byId("hidden-models").firstElementChild.textContent = hidden.join(", ");
  for (const { parentElement: label } of [chosenThreat(), chosenBudget()]) {
    const row = label.parentElement;
    row.scrollLeft = label.offsetLeft - Math.max(0, row.clientWidth - label.offsetWidth) / 2;
  }
  return globalThis.showImages?.();
}

// The address goes by names, so a link still holds after a rerun with more models or budgets.
function writeAddress(method = "replaceState") {
  const [threat, eps] = namesOf([chosenThreat(), chosenBudget()]);
  const address = new URLSearchParams({ threat, eps });
  for (const model of hiddenModels()) address.append("hide", model);
  for (const { name, value, type, checked } of filters) {
    if (value && (type !== "checkbox" || checked)) address.set(name, value);
  }
  if (section) address.set("section", section);
  try {
    history[method](null, "", `#${address}`.replaceAll("%2F", "/"));
  } catch {
    // A mail program's preview may have no address to change.
  }
}

async function readAddress() {
  const text = location.hash.slice(1);
  const address = new URLSearchParams(text.includes("=") ? text : { section: text });
  const unknown = [];
  function pick(key, inputs, checked) {
    for (const name of address.getAll(key)) {
      const input = inputs.find((each) => each.dataset.name === name);
      if (input) check(input, checked);
      else unknown.push(`${key} ${name}`);
    }
  }
  controls.reset();
  pick("threat", threats, true);
  pick("eps", budgetsOf(chosenThreat()), true);
  pick("hide", boxes, false);
  for (const field of filters) {
    const value = address.get(field.name) ?? "";
    if (field.type === "checkbox") field.checked = Boolean(value);
    else field.value = value;
    if (field.selectedIndex < 0) {
      unknown.push(`${field.name} ${value}`);
      field.value = "";
    }
  }
  byId("unknown-view").hidden = !unknown.length;
  byId("unknown-view").firstElementChild.textContent = unknown.join(", ");
  section = address.get("section") ?? "";
  await showChosen();
  if (section && !unknown.length) byId(section)?.scrollIntoView();
}

// What is being read stays where it is, though the sections above it grow or shrink.
function switchView({ target }) {
  check(target, target.checked);
  const top = controls.getBoundingClientRect().bottom;
  const read = [...document.querySelectorAll("main > section")].find(
    (each) => each.getBoundingClientRect().bottom > top + 80,
  );
  const before = read?.getBoundingClientRect().top;
  byId("unknown-view").hidden = true;
  showChosen();
  const stays = read && !read.hidden && read.id !== "leaderboard";
  if (stays) scrollBy(0, read.getBoundingClientRect().top - before);
  section = stays ? read.id : "";
  writeAddress();
}

function goTo(target) {
  section = target.id;
  writeAddress("pushState");
  target.tabIndex = -1;
  target.focus({ preventScroll: true });
  target.scrollIntoView();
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

document.addEventListener("click", (event) => {
  const { target } = event;
  if (target.matches("th button")) sortBy(target.parentElement);
  if (!menu.contains(target)) menu.open = false;
  const linked = target.matches("a[href^='#']") && byId(target.hash.slice(1));
  if (linked) {
    event.preventDefault();
    goTo(linked);
  }
});
document.addEventListener("focusin", ({ target }) => {
  if (!menu.contains(target)) menu.open = false;
});
// Escape closes one thing, and the focus goes back to what opened it.
document.addEventListener("keydown", ({ key, target }) => {
  if (key !== "Escape" || (target.type === "search" && target.value)) return;
  const fold = menu.open ? menu : target.closest("details[open]");
  if (!fold) return globalThis.closeImage?.();
  fold.open = false;
  fold.firstElementChild.focus();
});
addEventListener("beforeprint", () => {
  const closed = document.querySelectorAll("#findings details.model:not([open])");
  for (const each of closed) each.open = true;
  addEventListener("afterprint", () => closed.forEach((each) => (each.open = false)), { once: true });
});
addEventListener("hashchange", readAddress);
addEventListener("DOMContentLoaded", readAddress);
controls.addEventListener("change", switchView);
controls.addEventListener("submit", (event) => event.preventDefault());
controls.hidden = false;
