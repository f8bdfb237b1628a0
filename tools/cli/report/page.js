
// Fills the page. Whatever comes from the model is set as textContent, and never as markup.
"use strict";

const COLOURS = ["#7fb2e5", "#f2b880", "#8fd0a0", "#e79aa8", "#bba6e0", "#e3d277", "#7fd1d1", "#c9b29b"];
const PAGE_ROWS = 200;
const NODES_SHOWN = 6;

const report = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const sum = (items, measure) => items.reduce((total, item) => total + measure(item), 0);
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : noun.endsWith("h") ? "es" : "s"}`;

function element(tag, text = "", ...children) {
  const made = document.createElement(tag);
  made.textContent = text;
  made.append(...children);
  return made;
}

function listNodes(nodes) {
  const more = nodes.length - NODES_SHOWN;
  return nodes.slice(0, NODES_SHOWN).join(", ") + (more > 0 ? ` and ${more} more` : "");
}

const COLUMNS = [
  { title: "Launch", field: "index", format: String },
  { title: "Stream", field: "stream", format: String },
  { title: "Kernel", field: "kernel" },
  { title: "Implementation", field: "implementation" },
  { title: "Origin nodes", field: "origin" },
  { title: "FLOPs", field: "flops", format: formatCount },
  { title: "Bytes", field: "bytes", format: formatBytes },
  { title: "Registers", field: "registers", format: String },
  { title: "Time", field: "time", format: formatTime },
];

const view = { launches: [], found: [], columns: [], sort: { field: "index", sign: 1 }, page: 0 };
const axis = {};
const handlers = { hover: showTip, zoom, choose };
const timeline = new Timeline(byId("timeline"), axis, handlers);
const memory = new MemoryMap(byId("memory"), axis, handlers);

function drawCharts() {
  timeline.draw();
  memory.draw();
}

function zoom(low = 0, high = axis.end) {
  if (high - low > axis.end * 1e-9) Object.assign(axis, { low, high });
  byId("zoom-out").disabled = axis.low === 0 && axis.high === axis.end;
  drawCharts();
}

function showTip(box, event) {
  const tip = byId("tip");
  tip.hidden = !box;
  if (!box) return;
  const { launch } = box;
  const lines = [`Launch ${launch.index}: ${launch.implementation}`, listNodes(launch.nodes)];
  if ("offset" in box) lines.unshift(`${formatBytes(box.bytes)} at ${formatBytes(box.offset)}, until launch ${box.users.at(-1)}, written by`);
  else if (launch.time !== undefined) lines.push(formatTime(box.end - box.start));
  if (!("offset" in box) && launch.waits.length > 0) lines.push(`waits for event ${launch.waits.join(", ")}`);
  if (!("offset" in box) && launch.records !== null) lines.push(`records event ${launch.records}`);
  tip.textContent = lines.join("\n");
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.max(0, Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 4))}px`;
}

function choose(chosen) {
  for (const launch of view.launches) launch.isChosen = launch === chosen;
  if (!chosen.isFound) byId("search").value = "";
  search();
  showPage(Math.floor(view.found.indexOf(chosen) / PAGE_ROWS));
  document.querySelector("tr.chosen").scrollIntoView({ block: "nearest" });
}

function showFacts(id, facts) {
  byId(id).replaceChildren();
  for (const [term, text] of facts) {
    if (text) byId(id).append(element("dt", term), element("dd", text));
  }
}

function describe(variant) {
  const tensor = (role) => ({ name, dtype, shape }) => [role, `${name}: ${dtype} [${shape.join(", ")}]`];
  const dims = Object.entries(variant.dims).map(([name, { min, max }]) => `${name} = ${min === max ? min : `${min}..${max}`}`);
  showFacts("signature", [
    ...variant.inputs.map(tensor("input")),
    ...variant.outputs.map(tensor("output")),
    ...variant.states.map(({ output, input }) => ["state", `${output} becomes ${input}`]),
    ["training", variant.training?.settings],
    ["dims", dims.join(", ")],
  ]);
  showFacts("requirements", [
    ["target", variant.target],
    ["driver", variant.driver && `${variant.driver} or newer`],
    ["libraries", variant.requires.join(", ")],
    ["precision", variant.precision === "model" ? "the model's own" : variant.precision],
    ["memory", `${formatBytes(variant.weight_bytes)} of weights, and an arena of ${formatBytes(variant.arena_bytes)}`],
    ["trained", variant.training && `${formatBytes(variant.training.trained_bytes)} in each context, with the optimizer's state`],
    ["built by", variant.toolchain.split(/ \[| -/)[0]],
    ["digest", variant.digest],
  ]);
}

function readLaunches(variant) {
  const launches = variant.launches.map((launch, index) => {
    const planned = variant.schedule[index];
    const { implementation, registers } = variant.kernels[planned.kernel];
    const kind = implementation.split(/[- ]/)[0];
    const text = [launch.kernel, implementation, ...launch.nodes].join("\n").toLowerCase();
    return { ...planned, ...launch, index, implementation, registers, kind, text, row: launch.stream, origin: listNodes(launch.nodes) };
  });
  const kinds = [...new Set(launches.map((launch) => launch.kind))].sort();
  const colourOf = (kind) => COLOURS[kinds.indexOf(kind) % COLOURS.length];
  for (const launch of launches) launch.colour = colourOf(launch.kind);
  byId("legend").replaceChildren();
  for (const kind of kinds) {
    const swatch = element("i");
    swatch.style.background = colourOf(kind);
    byId("legend").append(element("span", "", swatch, kind));
  }
  return launches;
}

// When each launch ran: as measured, as predicted for a GPU, or else simply in turn.
function readSlices(variant, launches) {
  const note = byId("timeline-note");
  const plan = `${plural(variant.streams, "stream")} and ${plural(variant.events, "event")}`;
  axis.format = formatTime;
  if (variant.trace) {
    const origin = variant.trace.slices.reduce((least, slice) => Math.min(least, slice.start), Infinity);
    const slices = variant.trace.slices.map(({ launch, start, end }) => ({ launch: launches[launch], start: start - origin, end: end - origin }));
    for (const { launch, start, end } of slices) launch.time = (launch.time ?? 0) + end - start;
    note.textContent = `${plan}, as measured in ${variant.trace.description}`;
    return slices;
  }
  if (variant.driver) {
    note.textContent = `${plan}, as a rough model predicts them at the largest dims; --trace adds measured times`;
    return launches.map((launch) => ({ launch, start: launch.start, end: launch.end }));
  }
  note.textContent = `${plan}, in the order of launches; --trace adds measured times`;
  axis.format = (index) => (Number.isInteger(index) ? String(index) : null);
  return launches.map((launch) => ({ launch, start: launch.index, end: launch.index + 1 }));
}

// A launch that a run skipped takes no time, and one in a loop lasts from its first trip to its last.
function placeBuffers(variant, launches, slices) {
  const spans = new Map();
  for (const { launch, start, end } of slices) spans.set(launch, [spans.get(launch)?.[0] ?? start, end]);
  let now = 0;
  const times = launches.map((launch) => {
    const span = spans.get(launch) ?? [now, now];
    now = span[1];
    return span;
  });
  return variant.buffers.map((buffer) => {
    const [first] = buffer.users;
    const end = buffer.users.reduce((latest, user) => Math.max(latest, times[user][1]), 0);
    return { ...buffer, launch: launches[first], start: times[first][0], end };
  });
}

function showPage(page) {
  const pages = Math.max(1, Math.ceil(view.found.length / PAGE_ROWS));
  view.page = Math.max(0, Math.min(page, pages - 1));
  const rows = view.found.slice(view.page * PAGE_ROWS, (view.page + 1) * PAGE_ROWS).map((launch) => {
    const cells = view.columns.map(({ field, format }) => {
      const cell = element("td", launch[field] === undefined ? "" : (format ?? String)(launch[field]));
      cell.className = format ? "number" : field === "origin" ? "nodes" : "";
      cell.title = field === "origin" ? launch.nodes.join("\n") : String(launch[field] ?? "");
      return cell;
    });
    const row = element("tr", "", ...cells);
    row.className = launch.isChosen ? "chosen" : "";
    row.onclick = () => getSelection().isCollapsed && choose(launch);
    return row;
  });
  byId("rows").replaceChildren(...rows);
  byId("page").textContent = `page ${view.page + 1} of ${pages}`;
  byId("previous").disabled = view.page === 0;
  byId("next").disabled = view.page === pages - 1;
}

function showColumns() {
  const heads = view.columns.map(({ title, field, format }) => {
    const head = element("th", "", element("button", title));
    head.className = format ? "number" : "";
    if (view.sort.field === field) head.ariaSort = view.sort.sign > 0 ? "ascending" : "descending";
    head.onclick = () => {
      const largestFirst = format && field !== "index" && field !== "stream";
      view.sort = { field, sign: view.sort.field === field ? -view.sort.sign : largestFirst ? -1 : 1 };
      showColumns();
      search();
    };
    return head;
  });
  byId("columns").replaceChildren(...heads);
}

function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  for (const launch of view.launches) launch.isFound = words.every((word) => launch.text.includes(word));
  const { field, sign } = view.sort;
  const key = (launch) => launch[field] ?? -1;
  view.found = view.launches.filter((launch) => launch.isFound);
  view.found.sort((a, b) => sign * (key(a) < key(b) ? -1 : key(a) > key(b) ? 1 : 0));
  const totals = [`${formatCount(sum(view.found, (launch) => launch.flops))} FLOPs at the largest dims`];
  if (view.columns.some(({ field }) => field === "time")) totals.push(`${formatTime(sum(view.found, (launch) => launch.time ?? 0))} measured`);
  byId("count").textContent = `${view.found.length.toLocaleString("en")} of ${plural(view.launches.length, "launch")}: ${totals.join(", ")}`;
  showPage(0);
  drawCharts();
}

function showVariant(variant) {
  describe(variant);
  showRanks(report.variants.find(({ digest }) => digest === variant.digest));
  const launches = (view.launches = readLaunches(variant));
  const slices = readSlices(variant, launches);
  const end = slices.reduce((last, slice) => Math.max(last, slice.end), 0) || 1;
  Object.assign(axis, { low: 0, high: end, end });
  timeline.show(Array.from({ length: variant.streams }, (_, stream) => `stream ${stream}`), slices);
  memory.show(placeBuffers(variant, launches, slices), variant.arena_bytes, variant.arena_lower_bound_bytes);
  byId("memory-note").textContent = `${plural(variant.buffers.length, "buffer")} at the largest dims, each in the colour of the launch that writes it`;
  byId("zoom-out").disabled = true;
  view.columns = COLUMNS.filter(({ field }) => launches.some((launch) => launch[field] !== undefined));
  showColumns();
  search();
}

document.title = `${report.title} - Preheat`;
byId("title").textContent = report.title;
byId("variant").append(...report.variants.map(({ target, digest, stage }) => element("option", `${target} ${digest.slice(0, 12)}${stage === null ? "" : `, stage ${stage}`}`)));
byId("variant").selectedIndex = Math.max(0, report.variants.findIndex((variant) => variant.trace));
byId("variant").onchange = () => showVariant(report.variants[byId("variant").selectedIndex]);
byId("search").oninput = search;
byId("previous").onclick = () => showPage(view.page - 1);
byId("next").onclick = () => showPage(view.page + 1);
byId("zoom-out").onclick = () => zoom();
addEventListener("resize", drawCharts);
matchMedia("(prefers-color-scheme: dark)").onchange = drawCharts;
byId("variant").onchange();
