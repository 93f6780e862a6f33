// The interactive part of the report. Field names and values enter the page only as text nodes.
"use strict";

const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const { names, nodes, pairs, styles } = data;
const [SELECTED_COLOR, TEXT_COLOR, POSITIVE_RGB, NEGATIVE_RGB] = ["#e69f00", "#1f2933", "214 96 77", "67 147 195"];
const MAX_TABLE_ROWS = 2000;
const STATUS_FILTERS = {
  all: () => true,
  confirmed: (pair) => pair.confirmed,
  unconfirmed: (pair) => pair.kept && !pair.confirmed,
  kept: (pair) => pair.kept,
  pruned: (pair) => !pair.kept,
};
let selected = pairs.find((pair) => pair.kept);
let visible = [];

const truncate = (text, limit = 18) => (text.length > limit ? `${text.slice(0, limit - 5)}…${text.slice(-4)}` : text);
const formatPair = (pair) => `${names[pair.a]} × ${names[pair.b]}`;
const formatSigned = (value, digits) => (value > 0 ? "+" : "") + value.toFixed(digits);
const formatQValue = (value) => (value < 0.001 ? value.toExponential(0) : value.toFixed(3));
const getMaxAbs = (values) => values.reduce((limit, value) => Math.max(limit, Math.abs(value)), 1e-9);
const getStrength = (pair) => (getElement("layer").value && pair.kept ? pair.layers[getElement("layer").value] : pair.strength);
const getMaxStrength = () => getMaxAbs(pairs.map(getStrength));
const formatStatus = (pair) => (pair.confirmed && !pair.kept ? "confirmed, pruned" : pair.status);

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Each chart item has `lines` for its tooltip, and the index of its `pair` or `field`.
function createChart(id) {
  const chart = echarts.init(getElement(id), null, { renderer: "svg" });
  const formatter = (item) => createElement("div", {}, ...item.data.lines.map((line) => createElement("div", {}, line)));
  chart.on("click", (item) => ("pair" in item.data ? selectPair(pairs[item.data.pair]) : toggleField(String(item.data.field))));
  return (option) => {
    chart.resize();
    chart.setOption({ animation: false, tooltip: { confine: true, formatter }, ...option }, true);
  };
}

pairs.forEach((pair, index) => (pair.index = index));
const setGraph = createChart("graph");
const setEvidence = data.hasEvidence && createChart("evidence");
const describePair = (pair) => ({ pair: pair.index, lines: [formatPair(pair), formatStatus(pair), `strength ${getStrength(pair).toFixed(3)}`] });

function drawGraph() {
  const positions = new Map(nodes.map((node, position) => [node.field, position]));
  const [maxStrength, drawn] = [getMaxStrength(), visible.filter((pair) => positions.has(pair.a) && positions.has(pair.b))];
  const density = [30, 300].filter((count) => drawn.filter((pair) => pair.kept).length > count).length;
  const links = drawn.toReversed().map((pair) => {
    const weight = (getStrength(pair) / maxStrength) ** (1 + density);
    const opacity = pair.confirmed ? 0.9 : pair.kept ? [0.35, 0.12, 0.04][density] + 0.6 * weight : Math.max(0.08, Math.min(0.8, 15 / drawn.length));
    const [color, type, minWidth, maxWidth] = styles[pair.status];
    const width = 1.3 * (minWidth + (maxWidth - minWidth) * weight);
    const lineStyle = { color, type, width, opacity, ...(pair === selected && { color: SELECTED_COLOR, opacity: 1 }) };
    return { source: positions.get(pair.a), target: positions.get(pair.b), lineStyle, ...describePair(pair) };
  });
  const [fontSize, maxLength] = getElement("graph").clientWidth < 480 ? [10, 12] : [12, 18];
  const labels = nodes.map((node) => truncate(names[node.field], maxLength));
  const margin = 20 + 0.56 * fontSize * getMaxAbs(labels.map((label) => label.length));
  const series = {
    type: "graph", layout: "circular", circular: { rotateLabel: true }, links,
    left: margin, right: margin, top: margin, bottom: margin, lineStyle: { curveness: 0.25 }, emphasis: { focus: "adjacency" },
    label: { show: true, color: TEXT_COLOR, fontSize, formatter: (node) => labels[node.dataIndex] },
    data: nodes.map(({ field, importance, increase, style: [label, color, , symbol] }) => ({
      field, symbol, itemStyle: { color }, id: `field ${field}`, symbolSize: (9 + 15 * importance) * (nodes.length > 20 ? 0.6 : 1),
      lines: [names[field], label, `log loss increase when permuted: ${increase.toFixed(5)}`],
    })),
  };
  setGraph({ series });
}

function drawEvidence() {
  const sorted = visible.toSorted((first, second) => first.q_value - second.q_value);
  const points = sorted.map((pair, rank) => ({ pair, value: [rank + 1, -Math.log10(Math.max(pair.q_value, 1e-20))] }));
  const series = Object.entries(styles).map(([status, [color]], index) => ({
    type: "scatter", name: status, color, symbol: ["circle", "emptyCircle", "diamond"][index], symbolSize: 8, z: 5 - index,
    data: points.filter(({ pair }) => pair.status === status).map(({ pair, value }) => ({ value, ...describePair(pair) })),
  }));
  const threshold = -Math.log10(data.maxQValue);
  const label = { formatter: `q = ${data.maxQValue}`, position: "insideEndTop" };
  series[0].markLine = { silent: true, symbol: "none", lineStyle: { color: TEXT_COLOR }, label, data: [{ yAxis: threshold }] };
  setEvidence({
    series, legend: { top: 0, selectedMode: false }, grid: { left: 50, right: 16, top: 34, bottom: 44 },
    xAxis: { type: "log", name: "rank of the pair", nameLocation: "middle", nameGap: 26, splitLine: { show: false } },
    yAxis: { name: "−log10 q, up to 20", nameLocation: "middle", nameGap: 30, min: 0, max: ({ max }) => Math.ceil(Math.max(max, 2)) },
  });
}

// `getCell(row, column)` returns { value, text, title }, or nothing for an empty cell.
function createHeatmap({ rows, columns, corner, getCell, limit, signed, digits, size }) {
  const getColor = (value) => `rgb(${signed && value > 0 ? POSITIVE_RGB : NEGATIVE_RGB} / ${Math.abs(value) / limit})`;
  const createHeader = (title) => createElement("th", { title }, truncate(title));
  const createCell = ({ value = 0, text = "", title = "" } = {}) => createElement("td", { title, style: `background: ${getColor(value)}` }, text);
  const body = rows.map((label, row) => createElement("tr", {}, createHeader(label), ...columns.map((_, column) => createCell(getCell(row, column)))));
  const head = createElement("thead", {}, createElement("tr", {}, createElement("th", {}, corner), ...columns.map(createHeader)));
  const className = `heatmap ${columns.length > 3 && columns.some((label) => 6 * label.length > size) ? "rotated" : ""}`;
  const table = createElement("table", { className, style: `--cell: ${size}px` }, head, createElement("tbody", {}, ...body));
  const lower = signed ? -limit : 0;
  const gradient = createElement("span", { style: `background: linear-gradient(to right, ${[lower, ...(signed ? [0] : []), limit].map(getColor)})` });
  return [createElement("div", { className: "scroll" }, table), createElement("p", { className: "scale" }, lower.toFixed(digits), gradient, limit.toFixed(digits))];
}

function drawCombinations() {
  const { cells, values, kept, a, b } = selected;
  getElement("selected").textContent = formatPair(selected);
  getElement("caption").textContent = !kept ? "This pair is pruned, so it has no effect on the score."
    : !cells ? "The page has values for the strongest pairs only. In Python, use explanation.combinations."
    : !cells.length ? `No combination of values has ${data.minRows} rows.`
    : `Percentage points that this pair adds to the click probability, and the row count. Cells under ${data.minRows} rows or users are empty.`;
  if (!cells?.length) return getElement("combinations").replaceChildren();
  const getCell = (row, column) => {
    const [, , count, change, clickRate] = cells.find((cell) => cell[0] === row && cell[1] === column) ?? [];
    return count && { value: 100 * change, text: `${formatSigned(100 * change, 1)}\n(${count})`, title: `${(100 * clickRate).toFixed(1)}% clicked` };
  };
  const [corner, limit] = [`${truncate(names[b])} →\n${truncate(names[a])} ↓`, 100 * getMaxAbs(cells.map((cell) => cell[3]))];
  getElement("combinations").replaceChildren(...createHeatmap({ rows: values[0], columns: values[1], corner, getCell, limit, signed: true, digits: 1, size: 36 }));
}

// The matrices of one group, such as before and after the threshold, share one color scale.
function drawMatrices() {
  const [layer, labels] = [getElement("layer").value, nodes.map((node) => names[node.field])];
  const layers = layer ? [data.layers[layer]] : data.layers;
  const cards = data.matrices.flatMap(([title, caption, keys]) => {
    const getMean = (key, row, column) => layers.reduce((sum, matrices) => sum + matrices[key][row][column], 0) / layers.length;
    const means = keys.map((key) => labels.map((_, row) => labels.map((_, column) => getMean(key, row, column))));
    const scale = { limit: getMaxAbs(means.flat(2)), signed: means.flat(2).some((value) => value < 0), digits: 2 };
    return means.map((mean, index) => {
      const getCell = (row, column) => ({ value: mean[row][column], title: `${labels[column]} → ${labels[row]}: ${mean[row][column].toFixed(4)}` });
      const size = Math.max(13, Math.min(36, Math.round(260 / labels.length)));
      return createElement("div", { className: labels.length > 32 ? "card wide" : "card" },
        createElement("h3", {}, keys.length > 1 ? `${title}, ${keys[index]}` : title),
        createElement("p", {}, `${caption} Mean over the rows, ${layer ? `layer ${Number(layer) + 1}` : "all layers"}.`),
        ...createHeatmap({ rows: labels, columns: labels, corner: "from →\nto ↓", getCell, size, ...scale }));
    });
  });
  getElement("matrices").replaceChildren(...cards);
}

function createRow(pair) {
  const numbers = [getStrength(pair).toFixed(3), pair.logloss_increase.toFixed(5), ...(data.hasEvidence ? [formatQValue(pair.q_value)] : [])];
  return createElement("tr", { onclick: () => selectPair(pair) },
    createElement("td", {}, createElement("button", { ariaPressed: pair === selected }, formatPair(pair))),
    createElement("td", {}, formatStatus(pair)),
    ...numbers.map((text) => createElement("td", { className: "number" }, text)));
}

function applyFilters() {
  const threshold = getMaxStrength() * (getElement("strength").value / 100);
  const [terms, field] = [getElement("search").value.toLowerCase().split(/[\s×]+/), getElement("field").value];
  visible = pairs
    .filter(STATUS_FILTERS[getElement("status").value])
    .filter((pair) => getStrength(pair) >= threshold && (!field || [pair.a, pair.b].includes(Number(field))))
    .filter((pair) => terms.every((term) => formatPair(pair).toLowerCase().includes(term)))
    .sort((first, second) => second.confirmed - first.confirmed || getStrength(second) - getStrength(first));
  getElement("threshold").value = threshold.toFixed(3);
  getElement("count").value = `${visible.length} of ${pairs.length} pairs` + (visible.length > MAX_TABLE_ROWS ? `; the first ${MAX_TABLE_ROWS} are listed` : "");
  getElement("ranking").replaceChildren(...visible.slice(0, MAX_TABLE_ROWS).map(createRow));
  drawCharts();
}

function drawCharts() {
  drawGraph();
  if (data.hasEvidence) drawEvidence();
}

function selectPair(pair) {
  selected = pair;
  getElement("ranking").querySelectorAll("button").forEach((button, index) => (button.ariaPressed = visible[index] === pair));
  drawCombinations();
  drawGraph();
}

function toggleField(field) {
  getElement("field").value = getElement("field").value === field ? "" : field;
  applyFilters();
}

getElement("ranking").addEventListener("keydown", (event) => {
  const [row, { rows }] = [event.target.closest("tr"), getElement("ranking")];
  const target = { ArrowDown: row.nextSibling, ArrowUp: row.previousSibling, Home: rows[0], End: rows[rows.length - 1] }[event.key];
  if (!target) return;
  event.preventDefault();
  target.querySelector("button").focus();
});
getElement("filters").addEventListener("input", applyFilters);
getElement("layer").addEventListener("input", drawMatrices);
addEventListener("resize", drawCharts);
applyFilters();
drawMatrices();
if (selected) drawCombinations();
