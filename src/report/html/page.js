// @ts-check
// Draws the report's rows. Whatever comes from the cluster goes into the page as text nodes, never as markup.
"use strict";

/**
 * @typedef {[number, string] | null} Figure A number to sort and draw by, and its text.
 * @typedef {{declared: Figure, used: Figure, recommended: Figure, target: Figure, limits: Figure[], withheld: boolean,
 *   short: boolean, steps: string[], each: string, highs: number[]}} Sizes
 * @typedef {{name: string, history: [number, string], change: Figure, later: Figure, cpu: Sizes, memory: Sizes}} Container
 * @typedef {{namespace: string, kind: string, name: string, pods: number, heldBy: {reason: string, message: string}[],
 *   containers: Container[]}} Workload
 * @typedef {{workload: Workload, container: Container, words: string}} Row
 * @typedef {Node | string | false | null} Child
 */

const PAGE = 50;
const SVG_TAGS = ["svg", "path", "text"];

/** @type {Workload[]} */
const workloads = JSON.parse(document.getElementById("data")?.textContent ?? "[]");
/** @type {Row[]} */
const rows = workloads.flatMap((workload) =>
  workload.containers.map((container) => {
    const words = [workload.namespace, workload.kind, workload.name, container.name, ...reasons(workload)];
    return { workload, container, words: words.join(" ").toLowerCase() };
  }),
);

/** @type {[string, (row: Row) => boolean][]} */
const FILTERS = [
  ["All", () => true],
  ["Under-sized", ({ container }) => container.cpu.short || container.memory.short],
  ["Saving", ({ container }) => (container.change?.[0] ?? 0) < 0],
  ["Held back", ({ workload }) => workload.heldBy.length > 0],
];

/** @type {[string, string, (row: Row) => string | number | undefined][]} A heading, its class, and what it sorts by. */
const COLUMNS = [
  ["Workload", "", ({ workload }) => `${workload.namespace} ${workload.name}`],
  ["Pods", "number", ({ workload }) => workload.pods],
  ["CPU request", "", ({ container }) => growth(container.cpu)],
  ["Memory request", "", ({ container }) => growth(container.memory)],
  ["History", "", ({ container }) => container.history[0]],
  ["Monthly", "number", ({ container }) => (container.later ?? container.change)?.[0]],
  ["Held by", "", ({ workload }) => reasons(workload)[0]],
];

const view = { filter: 0, search: "", column: -1, direction: 1, shown: PAGE };

/** @param {string} tag @param {Record<string, string | number>} attributes @param {Child[]} children */
function make(tag, attributes, ...children) {
  const space = SVG_TAGS.includes(tag) ? "http://www.w3.org/2000/svg" : "http://www.w3.org/1999/xhtml";
  const element = document.createElementNS(space, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  for (const child of children) if (child) element.append(child);
  return element;
}

/** @param {string} label @param {() => void} change */
function button(label, change) {
  const element = make("button", {}, label);
  element.addEventListener("click", () => {
    change();
    draw();
  });
  return element;
}

/** @param {Workload} workload */
function reasons(workload) {
  return [...new Set(workload.heldBy.map((hold) => hold.reason))];
}

/** @param {Sizes} sizes */
function growth(sizes) {
  return sizes.recommended ? sizes.recommended[0] - (sizes.declared?.[0] ?? 0) : undefined;
}

/** @param {Figure} before @param {Figure} after */
function movement(before, after) {
  const [from, to] = [before, after].map((figure) => figure?.[1] ?? "none");
  return from === to ? from : `${from} → ${to}`;
}

/** Usage, with the declared and the recommended request as lines across it.
 * @param {Sizes} sizes @param {number} width @param {number} height @param {boolean} isLabelled */
function chart(sizes, width, height, isLabelled) {
  const { highs, declared, recommended } = sizes;
  const top = Math.max(1, ...highs, declared?.[0] ?? 0, recommended?.[0] ?? 0);
  const right = isLabelled ? width - 130 : width;
  const y = (/** @type {number} */ amount) => Number((height - (amount / top) * height).toFixed(1));
  const outline = highs.map((high, n) => `V${y(high)}H${(((n + 1) / highs.length) * right).toFixed(1)}`).join("");
  const label = `used ${sizes.used?.[1] ?? "unknown"}, declared ${declared?.[1] ?? "none"}`;
  const svg = make("svg", { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label });
  if (highs.length > 0) {
    svg.append(make("path", { class: "area", d: `M0 ${height}${outline}V${height}Z` }));
    svg.append(make("path", { class: "used", d: `M0 ${y(highs[0])}${outline}` }));
  }
  const lines = Object.entries({ declared, recommended }).flatMap(([name, figure]) => (figure ? [{ name, figure }] : []));
  let lastLabel = -Infinity;
  for (const { name, figure } of lines.sort((a, b) => b.figure[0] - a.figure[0])) {
    svg.append(make("path", { class: name, d: `M0 ${y(figure[0])}H${right}` }));
    lastLabel = Math.max(y(figure[0]) + 4, lastLabel + 13);
    if (isLabelled) svg.append(make("text", { x: right + 6, y: lastLabel }, `${name} ${figure[1]}`));
  }
  return svg;
}

/** @param {Sizes} sizes */
function sizesCell(sizes) {
  const withheld = sizes.withheld && make("span", { class: "held", title: "Recommended, but held back" }, ` (${sizes.recommended?.[1]})`);
  const used = make("small", sizes.short ? { class: "bad" } : {}, sizes.used ? `uses ${sizes.used[1]}` : "no usage");
  const figures = make("div", {}, movement(sizes.declared, sizes.target), withheld, used);
  return make("td", {}, make("div", { class: "sizes" }, chart(sizes, 112, 30, false), figures));
}

/** @param {Row} row */
function detail({ workload, container }) {
  const charts = Object.entries({ CPU: container.cpu, Memory: container.memory }).map(([name, sizes]) =>
    make("div", {},
      make("h2", {}, `${name}: request ${movement(sizes.declared, sizes.target)}, limit ${movement(sizes.limits[0], sizes.limits[1])}`),
      chart(sizes, 580, 130, true),
      sizes.highs.length > 0 && make("small", {}, `The high of each ${sizes.each} that had samples, oldest first.`),
      sizes.steps.length > 0 && make("p", {}, `How it was reached: ${sizes.steps.join(", ")}.`),
    ),
  );
  const holds = workload.heldBy.map((hold) => make("p", {}, make("span", { class: "tag held" }, hold.reason), hold.message));
  return make("tr", { class: "detail" }, make("td", { colspan: COLUMNS.length }, make("div", { class: "charts" }, ...charts), ...holds));
}

/** @param {Row} row */
function tableRow(row) {
  const { workload, container } = row;
  const name = make("button", { "aria-expanded": "false" }, workload.name);
  const isSaving = (container.change?.[0] ?? 0) < 0;
  const element = make("tr", { class: "row" },
    make("td", {},
      name,
      (container.cpu.short || container.memory.short) && make("span", { class: "tag bad" }, "under-sized"),
      make("small", {}, `${workload.namespace} · ${workload.kind} · ${container.name}`),
    ),
    make("td", { class: "number" }, String(workload.pods)),
    sizesCell(container.cpu),
    sizesCell(container.memory),
    make("td", {}, container.history[1]),
    make("td", { class: isSaving ? "number good" : "number" },
      container.change?.[1] ?? "unknown",
      container.later && make("small", {}, `later ${container.later[1]}`),
    ),
    make("td", {}, ...reasons(workload).map((reason) => make("span", { class: "tag held" }, reason))),
  );
  element.addEventListener("click", () => {
    const isOpen = name.getAttribute("aria-expanded") === "true";
    name.setAttribute("aria-expanded", String(!isOpen));
    if (isOpen) element.nextElementSibling?.remove();
    else element.after(detail(row));
  });
  return element;
}

/** What is unknown sorts last, either way. @param {Row} a @param {Row} b */
function compare(a, b) {
  const [x, y] = [a, b].map(COLUMNS[view.column][2]);
  if (x === undefined || y === undefined) return Number(x === undefined) - Number(y === undefined);
  return x === y ? 0 : (x < y ? -1 : 1) * view.direction;
}

const search = make("input", { type: "search", placeholder: "Filter by name or reason", "aria-label": "Filter" });
search.addEventListener("input", () => {
  Object.assign(view, { search: /** @type {HTMLInputElement} */ (search).value.toLowerCase(), shown: PAGE });
  draw();
});
const filters = FILTERS.map(([label, passes], filter) =>
  button(`${label} ${rows.filter(passes).length.toLocaleString("en")}`, () => Object.assign(view, { filter, shown: PAGE })),
);
const headings = COLUMNS.map(([label, style], column) => {
  const sort = () => Object.assign(view, { column, direction: view.column === column ? -view.direction : 1 });
  return make("th", { class: style }, button(label, sort));
});
const legend = ["used", "declared", "recommended"].map((name) => make("span", { class: name }, name));
const [body, more] = [make("tbody", {}), make("p", { class: "more" })];

function draw() {
  const terms = view.search.split(/\s+/);
  const matching = rows.filter((row) => FILTERS[view.filter][1](row) && terms.every((term) => row.words.includes(term)));
  if (view.column >= 0) matching.sort(compare);
  body.replaceChildren(...matching.slice(0, view.shown).map(tableRow));
  filters.forEach((element, filter) => element.setAttribute("aria-pressed", String(filter === view.filter)));
  headings.forEach((heading) => heading.removeAttribute("aria-sort"));
  headings[view.column]?.setAttribute("aria-sort", view.direction > 0 ? "ascending" : "descending");
  more.replaceChildren(matching.length === 0 ? "No container matches." : "");
  if (matching.length > view.shown) {
    more.append(`${view.shown} of ${matching.length.toLocaleString("en")} containers`, button("Show more", () => (view.shown *= 2)));
  }
}

document.querySelector("main")?.append(
  make("div", { class: "tools" }, search, ...filters, make("div", { class: "legend" }, ...legend)),
  make("div", { class: "sheet" }, make("table", {}, make("thead", {}, make("tr", {}, ...headings)), body)),
  more,
);
draw();
