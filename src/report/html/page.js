// @ts-check
// Puts the page together, and draws it again when the address or, in the dashboard, the data changes.

const POLL_MILLISECONDS = 2000;

const embedded = document.getElementById("data")?.textContent;
/** @type {Data | null} */
let latest = embedded ? JSON.parse(embedded) : null;
let hasLostPodfit = false;

// The search field is never replaced, so typing goes on undisturbed.
const search = /** @type {HTMLInputElement} */ (
  make("input", { id: "search", type: "search", placeholder: "Filter by name or reason", "aria-label": "Filter workloads" })
);
search.addEventListener("input", () => adjust({ search: search.value || null }));
const legend = make("div", { class: "legend wide" }, ...["used", "declared", "recommended"].map((name) => make("span", { class: name }, name)));
const [about, alerts, decision] = [make("p", { class: "about" }), make("div", { role: "alert" }), make("header", {})];
const [sections, filters, list, notes] = [make("div", {}), make("span", {}), make("div", {}), make("ul", {})];
const workloadsSection = section("Workloads", make("div", { class: "tools" }, search, filters, legend), list);
document.querySelector("main")?.replaceChildren(about, alerts, decision, sections, workloadsSection, make("footer", {}, notes));

/** @param {Data} data */
function drawAbout(data) {
  const title = `podfit ${embedded ? "report" : "dashboard"}${data.isDemo ? " (demo, from generated data)" : ""}`;
  const [first] = data.clusters;
  const place = data.clusters.length > 1 ? count(data.clusters.length, "cluster") : first.name && `cluster ${first.name}`;
  const [readAt] = data.clusters.flatMap((cluster) => cluster.readAt ?? []).sort().reverse();
  const parts = readAt ? [place, data.namespaces, count(data.workloads.length, "workload"), moment(readAt)] : [place];
  fill(about, [make("b", {}, title), ...parts.map((part) => part && ` · ${part}`)]);

  const messages = data.clusters.flatMap(({ name, readAt, error }) => {
    if (!error) return [];
    return readAt ? `${name} is lost, and its figures are from ${moment(readAt)}: ${error}` : `${name} cannot be read: ${error}`;
  });
  if (hasLostPodfit) messages.unshift("podfit dashboard does not answer, so these figures no longer change.");
  // A screen reader would read the same alert out again.
  if (alerts.textContent !== messages.join("")) fill(alerts, messages.map((message) => make("p", { class: "alert" }, message)));
}

/** @param {Data} data */
function breadcrumbs(data) {
  const [cluster, team, workload] = ["cluster", "team", "workload"].map(viewed);
  const crumbs = [link("Overview", { cluster: null, team: null, workload: null })];
  if (cluster !== null && data.clusters.length > 1) crumbs.push(link(cluster, { team: null, workload: null }));
  if (team !== null) crumbs.push(link(team, { workload: null }));
  if (workload !== null) crumbs.push(link(workload, {}));
  crumbs[crumbs.length - 1].setAttribute("aria-current", "page");
  return crumbs.length > 1 && make("nav", { "aria-label": "Breadcrumbs" }, ...crumbs);
}

/** @param {Data} data @param {Workload[]} workloads @param {string | null} subject `null` for the whole report. */
function headline(data, workloads, subject) {
  const { saving, cost } = totals(workloads);
  if (data.clusters.every((cluster) => cluster.readAt === null)) {
    return data.clusters.every((cluster) => cluster.error) ? "No cluster could be read" : "Reading the cluster and its usage…";
  }
  if (subject === null) return data.headline;
  if (workloads.length === 0) return `This report has nothing on ${subject}`;
  if (saving >= 0.005) return `${subject} would save ${dollars(saving)} a month: ${figure((100 * saving) / cost, 0)}% of its cost`;
  return saving <= -0.005 ? `${subject} would cost ${dollars(-saving)} a month more` : `${subject} would cost the same`;
}

function draw() {
  const data = latest;
  if (!data) return;
  const focused = document.activeElement?.getAttribute("data-key");
  const [cluster, team, id] = ["cluster", "team", "workload"].map(viewed);
  // Someone who follows a link may have another name for their one cluster, and add up by another label.
  const isInCluster = (/** @type {string} */ name) => cluster === null || name === cluster || data.clusters.length === 1;
  const workloads = data.workloads.filter((workload) => {
    return isInCluster(workload.cluster) && (id === null ? team === null || workload.team === team : workloadId(workload) === id);
  });
  const subject = id?.split("/").slice(2).join("/") ?? team ?? (data.clusters.length > 1 ? cluster : null);

  drawAbout(data);
  fill(decision, [
    breadcrumbs(data),
    make("h1", { tabindex: -1, "data-key": "headline" }, headline(data, workloads, subject)),
    subject === null && make("p", {}, data.verdicts.join(" ")),
    id === null && workloads.length > 0 && tiles(workloads),
  ]);
  if (id === null) {
    fill(sections, [
      heldBackSection(data, workloads),
      subject === null && data.clusters.length > 1 && clustersSection(data),
      team === null && teamsSection(data, workloads),
      ...data.clusters.filter((each) => team === null && isInCluster(each.name)).map(nodesSection),
    ]);
  } else {
    fill(sections, workloads.slice(0, 1).flatMap((workload) => detailSections(data, workload)));
  }

  const hasList = id === null && workloads.length > 0;
  const matching = matchingSearch(workloads);
  workloadsSection.toggleAttribute("hidden", !hasList);
  if (search.value !== (viewed("search") ?? "")) search.value = viewed("search") ?? "";
  fill(filters, filterButtons(matching));
  fill(list, hasList ? workloadsTable(data, matching) : []);
  const key = "Money is for a month. A size in brackets is recommended, but held back. Use is the 95th percentile of CPU and the peak of memory.";
  fill(notes, [key, ...data.notes].map((note) => make("li", {}, note)));
  if (focused) focus(focused);
}

/** @param {string} key */
function focus(key) {
  const element = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (element instanceof HTMLElement) element.focus({ preventScroll: true });
}

/** @param {string} tag That of the data that the page has. @param {string} content The same without its times. */
async function poll(tag, content) {
  try {
    // A hidden page asks for nothing, which lets podfit leave the clusters alone.
    const response = document.hidden && latest ? null : await fetch("data", { headers: { "If-None-Match": tag } });
    hasLostPodfit = false;
    if (response?.status === 200) {
      const [text, before] = [await response.text(), content];
      latest = JSON.parse(text);
      tag = response.headers.get("ETag") ?? "";
      content = text.replace(/"readAt":"[^"]*"/g, "");
      // Drawing loses what the reader has selected, so it is not done for a new time alone.
      if (content !== before) draw();
    }
  } catch {
    hasLostPodfit = true;
  }
  if (latest) drawAbout(latest);
  setTimeout(poll, POLL_MILLISECONDS, tag, content);
}

window.addEventListener("hashchange", () => {
  shownRows.clear();
  draw();
  focus("headline");
  window.scrollTo(0, 0);
});
if (embedded) draw();
else poll("", "");
