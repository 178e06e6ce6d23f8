// @ts-check
// One workload: its charts, why it has its size, and what podfit has done to it.

/** @param {Data} data @param {Workload} workload */
function detailSections(data, workload) {
  const { progress } = workload;
  const holds = workload.heldBy.map(({ reason, message }) => make("p", {}, tag(reason, "held"), message));
  const fixes = Object.entries(workload.heldBack).map(([reason, amount]) => {
    return make("p", {}, make("span", { class: "held" }, dollars(amount)), ` a month is held back by ${reason}. ${data.fixes[reason]}.`);
  });
  const edit = workload.hpaEdit && make("p", {}, make("code", {}, workload.hpaEdit));
  const standing = progress && make("div", { class: "card" },
    progress.mode !== "Disabled" && make("p", {}, `Its mode is ${progress.mode}, and its phase is ${progress.phase}.`),
    progress.pods && make("p", {}, `Pods that have podfit's size: ${progress.pods}.`),
    ...progress.next.map((step) => make("p", {}, step)),
  );
  /** @type {Column<Progress["history"][0]>[]} */
  const columns = [
    { heading: "When", cell: (entry) => [moment(entry.at)], style: "text" },
    { heading: "What happened", cell: (entry) => [tag(entry.reason, ""), entry.message], style: "text" },
  ];
  const changes = [...(progress?.history ?? [])].reverse();
  return [
    ...workload.containers.map(containerSection),
    holds.length > 0 && section("What limits the change", make("div", { class: "card" }, ...holds, ...fixes, edit)),
    standing && section("What happens next", standing),
    section("History", changes.length > 0 ? table("history", columns, changes, 12) : make("p", {}, "podfit has changed nothing yet.")),
  ];
}

/** @param {Container} container */
function containerSection(container) {
  const charts = Object.entries({ CPU: container.cpu, Memory: container.memory }).map(([name, sizes]) =>
    make("div", {},
      make("h3", {}, `${name} request ${movement(sizes.declared, sizes.target)}`),
      make("small", {}, `limit ${movement(sizes.limits[0], sizes.limits[1])}`),
      chart(sizes, 520, 130, true),
      sizes.highs.length > 0 && make("small", {}, `The high of each ${sizes.each} that had samples, oldest first. History: ${container.history}.`),
      sizes.steps.length > 0 && make("p", {}, `How it was reached: ${sizes.steps.join(", ")}.`),
    ),
  );
  return section(`Container ${container.name}`, make("div", { class: "card charts" }, ...charts));
}
