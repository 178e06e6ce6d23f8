// @ts-check
// Draws the sizes and the usage of one resource of one container.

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
  const right = isLabelled ? width - 160 : width;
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
