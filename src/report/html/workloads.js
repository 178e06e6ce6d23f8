// @ts-check
// The table of workloads, with its search and its filters.

/** @type {[string, (workload: Workload) => boolean][]} */
const FILTERS = [
  ["All", () => true],
  ["Saving", (workload) => (workload.saving ?? 0) > 0],
  ["Held back", (workload) => heldBack(workload) > 0],
  ["At risk", (workload) => workload.isAtRisk],
];

/** @param {Workload} workload */
function workloadId({ namespace, kind, name }) {
  return `${namespace}/${kind.toLowerCase()}/${name}`;
}

/** @param {Workload[]} workloads */
function matchingSearch(workloads) {
  const terms = (viewed("search") ?? "").toLowerCase().split(/\s+/);
  return workloads.filter((workload) => {
    const containers = workload.containers.map((container) => container.name);
    const words = [workloadId(workload), workload.cluster, workload.team, ...containers, ...workload.reasons];
    const text = words.join(" ").toLowerCase();
    return terms.every((term) => text.includes(term));
  });
}

/** @param {Workload[]} workloads Those that match the search. */
function filterButtons(workloads) {
  return FILTERS.map(([label, passes]) => {
    const press = () => adjust({ show: label === "All" ? null : label });
    const element = button(`show ${label}`, `${label} ${figure(workloads.filter(passes).length, 0)}`, press);
    element.setAttribute("aria-pressed", String(label === (viewed("show") ?? "All")));
    return element;
  });
}

/** The row shows the container that has most riding on this resource. @param {Workload} workload @param {"cpu" | "memory"} resource */
function sizesCell(workload, resource) {
  const gap = (/** @type {Container} */ container) => {
    const { declared, recommended } = container[resource];
    return recommended ? Math.abs(recommended[0] - (declared?.[0] ?? 0)) : -1;
  };
  const [container] = inOrderOf(workload.containers, gap, -1);
  if (!container) return [];
  const sizes = container[resource];
  const isHeld = sizes.withheld && sizes.declared?.[0] === sizes.target?.[0];
  const withheld = isHeld && make("span", { class: "held" }, ` (${sizes.recommended?.[1]})`);
  const who = workload.containers.length > 1 ? `${container.name.split(/[ ,]/)[0]} ` : "";
  const used = make("small", sizes.short ? { class: "bad" } : {}, sizes.used ? `${who}uses ${sizes.used[1]}` : "no usage");
  const figures = make("div", {}, movement(sizes.declared, sizes.target), withheld, used);
  return [make("div", { class: "sizes" }, chart(sizes, 112, 30, false), figures)];
}

/** @param {Data} data @param {Workload[]} workloads Those that match the search. */
function workloadsTable(data, workloads) {
  const passes = FILTERS.find(([label]) => label === viewed("show"))?.[1] ?? FILTERS[0][1];
  const name = (/** @type {Workload} */ workload) => {
    const where = [data.clusters.length > 1 && workload.cluster, workload.namespace, workload.kind];
    return [
      link(workload.name, { cluster: workload.cluster, team: workload.team, workload: workloadId(workload) }),
      workload.isAtRisk && tag("at risk", "bad"),
      make("small", {}, where.filter(Boolean).join(" · ")),
    ];
  };
  const freed = (/** @type {number[]} */ [declared, target]) => declared - target;
  /** @type {Column<Workload>[]} */
  const columns = [
    { heading: "Workload", style: "name text", sortBy: (row) => row.name, cell: name },
    { heading: "Pods", style: "number wide", sortBy: (row) => row.pods, cell: (row) => [String(row.pods)] },
    { heading: "CPU request", style: "wide", sortBy: (row) => -freed(row.cores), cell: (row) => sizesCell(row, "cpu") },
    { heading: "Memory request", style: "wide", sortBy: (row) => -freed(row.gibibytes), cell: (row) => sizesCell(row, "memory") },
    { heading: "Saving", style: "number", sortBy: (row) => row.saving, cell: (row) => [savingText(row.saving)] },
    { heading: "Held back", style: "number", sortBy: heldBack, cell: (row) => [heldBack(row) > 0 && dollars(heldBack(row))] },
    { heading: "By", style: "text wide", sortBy: (row) => row.reasons[0] ?? null, cell: (row) => row.reasons.map((reason) => tag(reason, "held")) },
  ];
  const rows = workloads.filter(passes);
  return [table("workloads", columns, rows, 50), rows.length === 0 && make("p", { class: "more" }, "No workload matches.")];
}
