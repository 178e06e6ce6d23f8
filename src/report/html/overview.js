// @ts-check
// The decision, for all workloads or for those of one cluster or team: what is saved, held back and at risk.

/** @typedef {{name: string, workloads: Workload[], cluster?: Cluster}} Part */

/** @param {Workload} workload */
function heldBack(workload) {
  return sum(Object.values(workload.heldBack), (amount) => amount);
}

/** @param {Workload[]} workloads */
function totals(workloads) {
  return {
    cost: sum(workloads, (workload) => workload.cost ?? 0),
    saving: sum(workloads, (workload) => workload.saving ?? 0),
    heldBack: sum(workloads, heldBack),
    atRisk: workloads.filter((workload) => workload.isAtRisk).length,
  };
}

/** @param {number | null} amount */
function savingText(amount) {
  if (amount === null) return "unknown";
  return make("span", amount > 0 ? { class: "good" } : {}, dollars(amount));
}

/** @param {Workload[]} workloads */
function tiles(workloads) {
  const all = totals(workloads);
  const requests = (/** @type {"cores" | "gibibytes"} */ field) => {
    const amounts = [0, 1].map((side) => sum(workloads, (workload) => workload[field][side]));
    return amounts.map((amount) => figure(amount, Math.max(...amounts) < 100 ? 1 : 0)).join(" → ");
  };
  const tile = (/** @type {string} */ label, /** @type {string} */ tone, /** @type {string} */ text, /** @type {number} */ share, /** @type {Child} */ remark) => {
    const bar = make("i", { style: `width:${(100 * Math.min(1, Math.max(0, share || 0))).toFixed(1)}%` });
    return make("div", { class: tone }, make("span", {}, label), make("strong", {}, text), make("b", {}, bar), make("small", {}, remark));
  };
  return make("div", { class: "tiles" },
    tile("Saved by default, a month", "good", dollars(all.saving), all.saving / all.cost, `${requests("cores")} cores, ${requests("gibibytes")} GiB`),
    tile("Held back, a month", "held", dollars(all.heldBack), all.heldBack / all.cost, `of the ${dollars(all.cost)} that requests cost`),
    tile("At risk", "bad", `${figure(all.atRisk, 0)} of ${count(workloads.length, "workload")}`, all.atRisk / workloads.length, "by using more than is requested"),
  );
}

/** @param {Data} data @param {Workload[]} workloads */
function heldBackSection(data, workloads) {
  const rows = Object.entries(data.fixes).map(([reason, fix]) => {
    const held = workloads.filter((workload) => workload.heldBack[reason] > 0);
    return { reason, fix, held: held.length, amount: sum(held, (workload) => workload.heldBack[reason]) };
  });
  const holding = rows.filter((row) => row.held > 0).sort((a, b) => b.amount - a.amount);
  const showThose = (/** @type {string} */ reason) => {
    adjust({ search: reason, show: "Held back" });
    document.getElementById("search")?.focus();
  };
  /** @type {Column<typeof rows[0]>[]} */
  const columns = [
    { heading: "Reason", cell: ({ reason }) => [button(`reason ${reason}`, reason, () => showThose(reason))], style: "name" },
    { heading: "Held back", cell: ({ amount }) => [make("span", { class: "held" }, dollars(amount))], style: "number" },
    { heading: "Workloads", cell: ({ held }) => [figure(held, 0)], style: "number wide" },
    { heading: "Fix", cell: ({ fix }) => [fix], style: "text" },
  ];
  return holding.length > 0 && section("What holds the rest back", table("reasons", columns, holding, 10));
}

/** @param {string} title @param {Child[]} children */
function section(title, ...children) {
  return make("section", {}, make("h2", {}, title), ...children);
}

/** @param {string} name @param {string} heading @param {Part[]} parts @param {(name: string) => Change} open */
function partsTable(name, heading, parts, open) {
  const rows = parts.map((part) => ({ ...part, ...totals(part.workloads) }));
  rows.sort((a, b) => Math.abs(b.saving) + b.heldBack - (Math.abs(a.saving) + a.heldBack));
  /** @type {(heading: string, style: string, of: (row: typeof rows[0]) => number, show: (amount: number) => Child) => Column<typeof rows[0]>} */
  const amounts = (heading, style, of, show) => {
    const sortBy = (/** @type {typeof rows[0]} */ row) => (row.cluster?.readAt === null ? null : of(row));
    return { heading, style, sortBy, cell: (row) => [sortBy(row) === null ? "unknown" : show(of(row))] };
  };
  const whole = (/** @type {number} */ amount) => figure(amount, 0);
  return table(name, [
    { heading, style: "name text", sortBy: (row) => row.name, cell: (row) => [link(row.name, open(row.name)), row.cluster && clusterState(row.cluster)] },
    amounts("Workloads", "number wide", (row) => row.workloads.length, whole),
    amounts("At risk", "number wide", (row) => row.atRisk, whole),
    amounts("Cost", "number wide", (row) => row.cost, dollars),
    amounts("Saving", "number", (row) => row.saving, savingText),
    amounts("Held back", "number", (row) => row.heldBack, dollars),
  ], rows, 10);
}

/** @param {Cluster} cluster */
function clusterState({ readAt, error }) {
  if (error) return make("small", { class: "bad" }, error);
  return readAt === null && make("small", {}, "It is being read.");
}

/** @param {Data} data */
function clustersSection(data) {
  const part = (/** @type {Cluster} */ cluster) => {
    return { name: cluster.name, cluster, workloads: data.workloads.filter((workload) => workload.cluster === cluster.name) };
  };
  return section("By cluster", partsTable("clusters", "Cluster", data.clusters.map(part), (cluster) => ({ cluster })));
}

/** @param {Data} data @param {Workload[]} workloads */
function teamsSection(data, workloads) {
  /** @type {Map<string, Part>} */
  const teams = new Map();
  for (const workload of workloads) {
    if (!teams.has(workload.team)) teams.set(workload.team, { name: workload.team, workloads: [] });
    teams.get(workload.team)?.workloads.push(workload);
  }
  const heading = data.by.charAt(0).toUpperCase() + data.by.slice(1);
  return teams.size > 1 && section(`By ${data.by}`, partsTable("teams", heading, [...teams.values()], (team) => ({ team })));
}

/** @param {Cluster} cluster */
function nodesSection({ name, nodes, nodesHeadline }) {
  if (!nodes) return null;
  /** @type {Column<Pool>[]} */
  const pools = [
    { heading: "Pool", cell: (pool) => [pool.name], style: "text" },
    { heading: "Nodes", cell: (pool) => [String(pool.nodes)], style: "number wide" },
    { heading: "As declared", cell: (pool) => [String(pool.neededAsDeclared)], style: "number" },
    { heading: "With podfit", cell: (pool) => [String(pool.neededWithPodfit)], style: "number" },
    { heading: "Saving", cell: (pool) => [savingText(pool.monthlySaving)], style: "number" },
    { heading: "Binds", cell: (pool) => [pool.binds], style: "wide" },
  ];
  /** @type {Column<Nodes["items"][0]>[]} */
  const each = [
    { heading: "Node", cell: (node) => [node.name, make("small", {}, node.pool)], sortBy: (node) => node.name, style: "text" },
    { heading: "Stays because", cell: (node) => [node.keptBy ?? tag("It can go", "good")], sortBy: (node) => node.keptBy ?? "", style: "text" },
  ];
  const tables = [table(`pools of ${name}`, pools, nodes.pools, 10), table(`nodes of ${name}`, each, nodes.items, 5)];
  return section(`Nodes of ${name}`, make("p", {}, nodesHeadline), ...tables);
}
