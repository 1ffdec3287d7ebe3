// The image browser. image_browser.py and image_pictures.py write what it reads.
const data = JSON.parse(byId("image-data").textContent);
const fields = byId("filters").elements;
const [HELD, BROKEN, WRONG, PROVED, UNKNOWN] = [0, 1, 2, 3, 4];
const WANTED = { held: [HELD, PROVED], broken: [BROKEN], wrong: [WRONG], proved: [PROVED] };
const [FIRST_CLASS, MOST_STEPS, PAGE_LENGTH] = [2, 127, 10];
const unpacked = new Map();
let latest = 0;

async function unpack(text, count) {
  const deflated = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Response(deflated).body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const values = bytes.length === count ? bytes : new Uint32Array(count);
  for (let at = bytes.length - 1; values !== bytes && at >= 0; at--) {
    values[at % count] = 256 * values[at % count] + bytes[at];
  }
  return values;
}

// Each column becomes a function of an image's place. It is unpacked when it is first needed.
async function readers(columns) {
  const read = async ([name, column]) => {
    if (!Array.isArray(column)) return [name, () => column];
    const [place] = column;
    if (!unpacked.has(place)) unpacked.set(place, unpack(data.columns[place], data.count));
    const values = await unpacked.get(place);
    return [name, (at) => values[at]];
  };
  return Object.fromEntries(await Promise.all(Object.entries(columns ?? {}).map(read)));
}

const withReaders = async (entry) => ({ ...entry, ...(await readers(entry.columns)) });
const className = (label) => data.classes[label + FIRST_CLASS];
const counted = (number) => number.toLocaleString("en");

// Text goes in as text, never as markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}
const textCell = (tag, ...children) => make(tag, { className: "text" }, ...children);
const badge = (kind, text) => make("span", { className: `badge ${kind}` }, text);
const doubt = (entry) => ["doubted", "failed"].flatMap((flaw) => (entry[flaw] ? [" ", badge("serious", flaw)] : []));
const picture = (src, alt) => (src ? make("img", { src, alt }) : "");

function outcomeOf(entry, at, view) {
  if (entry.missing) return badge(entry.missing === "failed" ? "serious" : "", entry.missing);
  const words = [view.held, "broken", "wrong when clean", "proved", "unknown"];
  const outcome = entry.outcome(at);
  const share = outcome === BROKEN ? 100 - entry.share(at) : entry.share(at);
  const draws = entry.share(at) && outcome !== WRONG ? ` in ${share}% of draws` : "";
  return badge(["held", "broken", "", "held", "warning"][outcome], words[outcome] + draws);
}

function decisionOf(entry, at) {
  if (entry.missing || entry.outcome(at) === UNKNOWN) return "";
  const changed = entry.outcome(at) === WRONG ? 0 : entry.changed(at);
  return data.classes[changed ? changed - 1 : entry.clean(at)];
}

function distanceOf(entry, at, view) {
  const code = entry.distance(at);
  const text = Number(`${code % 1024}e${(code >> 10) - 32}`) + view.unit;
  return entry.outcome(at) === BROKEN ? text : `${text}, past the budget`;
}

function matcher(text) {
  const tests = text.toLowerCase().split(",").map((each) => each.trim()).filter(Boolean).map((term) => {
    const [, first, last = first] = term.match(/^#?(\d+)(?:\s*[-–]\s*(\d+))?$/) ?? [];
    if (first) return (index) => index >= +first && index <= +last;
    const named = data.classes.map((name) => name.toLowerCase().includes(term));
    return (_, label) => named[label + FIRST_CLASS];
  });
  return (index, label) => !tests.length || tests.some((test) => test(index, label));
}

function matches(images, worst) {
  const [outcome, label, isSought] = [fields.outcome.value, fields.class.value, matcher(fields.find.value)];
  const [pictured, method] = [fields.pictured.checked, fields.model.value === "*" ? "every" : "some"];
  const known = worst.filter((each) => !each.missing);
  function hasOutcome(at) {
    if (outcome === "differ") {
      const outcomes = known.map((each) => each.outcome(at)).filter((each) => each !== UNKNOWN);
      return new Set(outcomes.map((each) => WANTED.held.includes(each))).size > 1;
    }
    return worst.length && worst[method]((each) => WANTED[outcome].includes(each.outcome?.(at)));
  }
  return [...Array(data.count).keys()]
    .filter((at) => isSought(images.index(at), images.label(at)))
    .filter((at) => (!label || images.label(at) === +label) && (!pictured || images.index(at) in data.pictures))
    .filter((at) => !outcome || hasOutcome(at))
    .sort((a, b) => images.index(a) - images.index(b));
}

function showList(images, worst, view) {
  const found = matches(images, worst);
  const pages = Math.max(1, Math.ceil(found.length / PAGE_LENGTH));
  const page = Math.min(pages, Math.max(1, parseInt(fields.page.value) || 1));
  const shown = found.slice((page - 1) * PAGE_LENGTH, page * PAGE_LENGTH);
  fields.page.value = page > 1 ? page : "";
  byId("found").textContent =
    `${counted(found.length)} of ${counted(data.count)} images` + (pages > 1 ? ` · page ${counted(page)} of ${counted(pages)}` : "");
  // A button that was disabled outright would drop the focus.
  for (const button of document.querySelectorAll(".pager button")) {
    button.setAttribute("aria-disabled", page === (button.value > 0 ? pages : 1));
  }
  const row = (at) => {
    const index = images.index(at);
    const open = make("button", { type: "button", value: index }, picture(data.pictures[index]?.clean, ""), index);
    open.setAttribute("aria-label", `Image ${index}`);
    const results = worst.map((each) => {
      const decision = decisionOf(each, at);
      return textCell("td", outcomeOf(each, at, view), !decision || decision === className(images.label(at)) ? "" : ` →\u00a0${decision}`);
    });
    return make("tr", {}, textCell("td", open), textCell("td", className(images.label(at))), ...results);
  };
  const head = [textCell("th", "image"), textCell("th", "class"), ...worst.map((each) => textCell("th", each.model, ...doubt(each)))];
  byId("listed").replaceChildren(make("thead", {}, make("tr", {}, ...head)), make("tbody", {}, ...shown.map(row)));
}

function canvasOf([, height, width], label, levelAt) {
  const canvas = make("canvas", { width, height });
  const pixels = new ImageData(width, height);
  pixels.data.set(Float32Array.from(pixels.data, (_, at) => (at % 4 === 3 ? 255 : levelAt(at))));
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", label);
  return canvas;
}

// A function from a trial to its magnified change, its adversarial image and its parameters.
async function painter(stored) {
  if (!stored?.steps) return () => [];
  const [channels, height, width] = stored.shape;
  const [area, image] = [height * width, picture(stored.clean, "")];
  const [steps] = await Promise.all([unpack(stored.steps, stored.changes.length * channels * area), image.decode()]);
  const context = make("canvas", { width, height }).getContext("2d");
  context.drawImage(image, 0, 0);
  const clean = context.getImageData(0, 0, width, height).data;
  return (trial) => {
    const place = stored.changes.findIndex(([each]) => each === trial);
    if (place < 0) return [];
    const [, size, parameters] = stored.changes[place];
    const own = steps.subarray(place * channels * area, (place + 1) * channels * area);
    const peak = own.reduce((most, each) => Math.max(most, Math.abs(each - MOST_STEPS)), 1);
    const change = (at) => own[((at % 4) % channels) * area + (at >> 2)] - MOST_STEPS;
    return [
      canvasOf(stored.shape, "change", (at) => 127.5 + (127.5 * change(at)) / peak),
      canvasOf(stored.shape, "adversarial", (at) => clean[at] + size * change(at)),
      parameters,
    ];
  };
}

function attackCard(entry, at, model, view, paint) {
  const isWorst = entry.attack === "worst-case";
  const card = make("div", { className: "card" }, make("b", {}, isWorst ? "worst case" : entry.attack), " ", outcomeOf(entry, at, view), ...doubt(entry));
  const facts = [entry.reason];
  if (!entry.missing && entry.outcome(at) !== UNKNOWN) {
    const isBroken = entry.outcome(at) === BROKEN;
    const [change, adversarial, parameters] = isBroken ? paint(entry.trial(at)) : [];
    const [source, threat, attack] = data.trials[entry.trial(at)];
    const origin = attack + (source === model ? "" : ` on ${source}`) + (threat === chosenThreat().dataset.name ? "" : ` under ${threat}`);
    if (change) card.append(make("div", {}, change, adversarial));
    facts.push(
      `${entry.share(at) ? "commonest " : ""}class: ${decisionOf(entry, at)}`,
      entry.distance(at) && `distance: ${distanceOf(entry, at, view)}`,
      entry.queries(at) && `queries: ${counted(entry.queries(at) - 1)}`,
      isWorst && isBroken && `found by ${origin}`,
      parameters,
      isBroken && !change && "no picture in this file",
    );
  }
  card.append(...facts.filter(Boolean).map((each) => make("p", {}, each)));
  return card;
}

async function imagePanel(images, models, view) {
  const index = Number(fields.image.value);
  const at = [...Array(data.count).keys()].find((each) => images.index(each) === index);
  const close = make("button", { type: "button", onclick: closeImage }, "Close");
  if (at === undefined) return [make("header", {}, make("h3", {}, `Image ${fields.image.value} is not in this run`), close)];
  const [paint, ...entries] = await Promise.all([
    painter(data.pictures[index]),
    ...models.map((model) => Promise.all(view.models[model].map(withReaders))),
  ]);
  const target = entries.flat().find((each) => !each.missing && each.target(at))?.target(at);
  const title = `Image ${index}, class ${className(images.label(at))}` + (target ? `, target ${className(target - 1)}` : "");
  const key = make("p", {}, `${view.title}. A broken image has two pictures: the change, magnified, and the adversarial image.`);
  const parts = entries.flatMap((own, place) => {
    const [name, known] = [data.models[models[place]], own.find((each) => !each.missing)];
    const clean = known ? [make("small", {}, ` · class without an attack: ${data.classes[known.clean(at)]}`)] : [];
    const cards = own.map((each) => attackCard(each, at, name, view, paint));
    return [make("h4", {}, name, ...clean), make("div", { className: "cards" }, ...cards)];
  });
  const words = make("div", {}, make("h3", {}, title), key);
  return [make("header", {}, picture(data.pictures[index]?.clean, "clean"), words, close), ...parts];
}

async function showImages() {
  const [turn, view] = [++latest, data.views[chosenBudget().value]];
  const shown = modelBoxes.filter((each) => each.checked).map((each) => +each.value);
  const only = fields.outcome.value === "differ" ? -1 : data.models.indexOf(fields.model.value);
  const worstOf = (model) => withReaders({ ...view.models[model][0], model: data.models[model] });
  byId("images").setAttribute("aria-busy", true);
  const [images, ...worst] = await Promise.all([readers(data.images), ...(only < 0 ? shown : [only]).map(worstOf)]);
  const panel = fields.image.value ? await imagePanel(images, shown, view) : [];
  if (turn !== latest) return;
  byId("images").classList.toggle("used", [...new FormData(byId("filters")).values()].some(Boolean));
  byId("images-view").textContent = view.title;
  byId("image").replaceChildren(...panel);
  byId("image").hidden = !panel.length;
  showList(images, worst, view);
  byId("images").setAttribute("aria-busy", false);
}

async function browse(changes) {
  for (const [name, value] of Object.entries(changes)) fields[name].value = value;
  section = "images";
  await showImages();
  writeAddress();
}

async function closeImage() {
  const index = fields.image.value;
  if (!index) return;
  await browse({ image: "" });
  const opener = [...byId("listed").querySelectorAll("button")].find((each) => each.value === index);
  (opener ?? fields.find).focus();
}

byId("filters").addEventListener("input", () => browse({ page: "", image: "" }));
byId("filters").addEventListener("submit", async (event) => {
  event.preventDefault();
  await showImages();
  byId("listed").querySelector("button")?.click();
});
document.querySelector(".pager").addEventListener("click", ({ target }) => {
  if (target.value) browse({ page: (+fields.page.value || 1) + +target.value });
});
byId("listed").addEventListener("click", async ({ target }) => {
  const opener = target.closest("tr")?.querySelector("button");
  if (!opener) return;
  await browse({ image: opener.value });
  byId("image").focus({ preventScroll: true });
  byId("image").scrollIntoView({ block: "nearest" });
});
for (const each of document.querySelectorAll("#images, [href='#images']")) each.hidden = false;
