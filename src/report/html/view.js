// @ts-check
// What is shown. All of it is in the address, so a link shows someone else the same, and the back button works.

/**
 * @typedef {[number, string] | null} Figure A number to draw by, and its text.
 * @typedef {{declared: Figure, used: Figure, recommended: Figure, target: Figure, limits: Figure[], withheld: boolean,
 *   short: boolean, steps: string[], each: string, highs: number[]}} Sizes
 * @typedef {{name: string, history: string, cpu: Sizes, memory: Sizes}} Container
 * @typedef {{mode: string, phase: string, pods: string, next: string[],
 *   history: {at: string, reason: string, message: string}[]}} Progress
 * @typedef {{cluster: string, team: string, namespace: string, kind: string, name: string, pods: number,
 *   isAtRisk: boolean, cost: number | null, saving: number | null, cores: number[], gibibytes: number[],
 *   heldBack: Record<string, number>, heldBy: {reason: string, message: string}[], reasons: string[],
 *   hpaEdit: string | null, progress: Progress | null, containers: Container[]}} Workload
 * @typedef {{name: string, nodes: number, neededAsDeclared: number, neededWithPodfit: number, freed: number,
 *   monthlySaving: number, binds: string | null}} Pool
 * @typedef {{pools: Pool[], items: {name: string, pool: string, keptBy: string | null}[]}} Nodes
 * @typedef {{name: string, readAt: string | null, error: string | null, nodes: Nodes | null,
 *   nodesHeadline: string | null}} Cluster
 * @typedef {{isDemo: boolean, namespaces: string, by: string, headline: string, verdicts: string[],
 *   fixes: Record<string, string>, notes: string[], clusters: Cluster[], workloads: Workload[]}} Data
 * @typedef {Record<string, string | null>} Change A null removes that part of the address.
 */

/**
 * @template T
 * @typedef {{heading: string, cell: (row: T) => Child[], sortBy?: (row: T) => string | number | null, style?: string}} Column
 */

/** How many rows of each table are shown, where someone has asked for more. @type {Map<string, number>} */
const shownRows = new Map();

/** @param {string} part */
function viewed(part) {
  return new URLSearchParams(location.hash.slice(1)).get(part);
}

/** @param {Change} change */
function addressWith(change) {
  const parts = new URLSearchParams(location.hash.slice(1));
  for (const [part, value] of Object.entries(change)) {
    if (value === null) parts.delete(part);
    else parts.set(part, value);
  }
  return `#${parts}`;
}

/** For a link to another page of the report. @param {string} label @param {Change} change */
function link(label, change) {
  const href = addressWith(change);
  return make("a", { href, "data-key": href }, label);
}

/** For sorting and filtering, which the back button should not have to undo. @param {Change} change */
function adjust(change) {
  history.replaceState(null, "", addressWith(change));
  draw();
}

/** A table that sorts by any heading, and shows its first rows until more are asked for.
 * @template T @param {string} name @param {Column<T>[]} columns @param {T[]} rows @param {number} firstRows */
function table(name, columns, rows, firstRows) {
  const [part, sort] = [`sort-${name}`, viewed(`sort-${name}`) ?? ""];
  const direction = sort.startsWith("-") ? -1 : 1;
  const sorted = columns.find((column) => column.heading === sort.replace(/^-/, ""));
  const headings = columns.map(({ heading, sortBy, style = "" }) => {
    const isSorted = heading === sorted?.heading;
    // Amounts start with the largest, and names with the first.
    const descends = isSorted ? direction > 0 : style.includes("number");
    const press = () => adjust({ [part]: descends ? `-${heading}` : heading });
    const cell = make("th", { class: style, scope: "col" }, sortBy ? button(`${part} ${heading}`, heading, press) : heading);
    if (isSorted) cell.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    return cell;
  });
  const shown = shownRows.get(name) ?? firstRows;
  const inOrder = sorted?.sortBy ? inOrderOf(rows, sorted.sortBy, direction) : rows;
  const cells = (/** @type {T} */ row) => columns.map(({ cell, style = "" }) => make("td", { class: style }, ...cell(row)));
  const body = make("tbody", {}, ...inOrder.slice(0, shown).map((row) => make("tr", {}, ...cells(row))));
  const showMore = () => {
    shownRows.set(name, 2 * shown);
    draw();
  };
  return make("div", { id: name },
    make("div", { class: "sheet" }, make("table", { "aria-label": name }, make("thead", {}, make("tr", {}, ...headings)), body)),
    rows.length > shown &&
      make("p", { class: "more" }, `${figure(shown, 0)} of ${figure(rows.length, 0)}`, button(`more ${name}`, "Show more", showMore)),
  );
}

/** What is unknown sorts last, either way.
 * @template T @param {T[]} rows @param {(row: T) => string | number | null} sortBy @param {number} direction */
function inOrderOf(rows, sortBy, direction) {
  const keyed = rows.map((row) => ({ row, key: sortBy(row) }));
  keyed.sort(({ key: a }, { key: b }) => {
    if (a === null || b === null) return Number(a === null) - Number(b === null);
    return a === b ? 0 : (a < b ? -1 : 1) * direction;
  });
  return keyed.map(({ row }) => row);
}
