const COLOURS = ["#1f63c6", "#d9730d", "#6b7686", "#2a9264"];

function element(tag, text = "", attributes = {}) {
  const drawn = ["svg", "path", "text", "line", "rect", "title"].includes(tag);
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  node.textContent = text;
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

function ticks(low, high) {
  const rough = (high - low) / 6, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find(factor => factor * power >= rough * 0.999);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

// Each line is {name, colour, x, y} and perhaps {low, high} for a band. A null is a gap. Labels are [x, text] pairs.
function chart(title, lines, labels) {
  const [width, height, left, right, top, bottom] = [540, 210, 66, 14, 8, 22];
  const extent = values => values.filter(v => v !== null).reduce(([a, b], v) => [Math.min(a, v), Math.max(b, v)], [Infinity, -Infinity]);
  const [first, last] = extent(lines.flatMap(line => line.x));
  let [low, high] = extent(lines.flatMap(line => [line.y, line.low ?? [], line.high ?? []].flat()));
  if (!(low <= high)) [low, high] = [0, 1];
  const margin = (high - low) * 0.05 || Math.abs(high) * 0.05 || 1;
  [low, high] = [low - margin, high + margin];
  const across = x => (left + (width - left - right) * (last > first ? (x - first) / (last - first) : 0.5)).toFixed(1);
  const up = y => (height - bottom - (height - top - bottom) * (y - low) / (high - low)).toFixed(1);

  const svg = element("svg", "", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title });
  for (const tick of ticks(low, high)) {
    svg.append(element("line", "", { x1: left, x2: width - right, y1: up(tick), y2: up(tick), stroke: "#e2e6eb" }));
    const text = tick.toLocaleString("en", { maximumSignificantDigits: 12, notation: Math.abs(tick) >= 1e6 ? "compact" : "standard" });
    svg.append(element("text", text, { x: left - 6, y: +up(tick) + 4, "text-anchor": "end" }));
  }
  for (const [x, text] of labels) {
    const anchor = x === first ? "start" : x === last ? "end" : "middle";
    svg.append(element("text", text, { x: across(x), y: height - 5, "text-anchor": anchor }));
  }
  const legend = element("div", "", { class: "legend" });
  for (const { name, colour, x, y, low: under, high: over } of lines) {
    const points = values => values.map((v, i) => `${across(x[i])},${up(v)}`);
    if (under) {
      const d = `M${points(under).concat(points(over).reverse()).join("L")}Z`;
      svg.append(element("path", "", { d, fill: colour, stroke: colour, opacity: 0.18 }));
    }
    const d = points(y).map((point, i) => y[i] === null ? "" : i && y[i - 1] !== null ? `L${point}` : `M${point}h0.01`).join("");
    svg.append(element("path", "", { d, fill: "none", stroke: colour, "stroke-width": y.length > 1 ? 1.5 : 6, "stroke-linecap": "round" }));
    if (name) legend.append(element("span", `— ${name}`, { style: `color: ${colour}` }));
  }
  const figure = element("figure");
  figure.append(element("b", title), svg, legend);
  return figure;
}
