// The ranks of a variant, and its pipeline.
"use strict";

function rankRow(tag, texts) {
  const cells = texts.map((text, column) => Object.assign(element(tag, text), { className: column >= 2 && column <= 5 ? "number" : "" }));
  return element("tr", "", ...cells);
}

function describeRank(rank) {
  const place = Object.entries(rank.coordinates).map(([name, position]) => `${name} ${position}`);
  const sizes = [rank.weight_bytes, rank.arena_bytes, rank.sent_bytes, rank.received_bytes];
  const collectives = Object.entries(rank.collectives ?? {}).map(([kind, count]) => `${count} ${kind}`);
  return [rank.rank, place.join(", "), ...sizes.map((bytes) => (bytes === undefined ? "not pulled" : formatBytes(bytes))), collectives.join(", ")];
}

function turnBox({ chunk, micro_batch: microBatch, backward, start, end }, chunks) {
  const box = element("b", chunks > 1 ? `${chunk}.${microBatch}` : String(microBatch));
  box.title = `chunk ${chunk}, micro-batch ${microBatch}${backward ? ", backward" : ""}`;
  if (backward) box.className = "backward";
  Object.assign(box.style, { left: `${100 * start}%`, width: `${100 * (end - start)}%`, background: COLOURS[chunk % COLOURS.length] });
  return box;
}

function showRanks({ mesh, ranks, pipeline }) {
  byId("ranks").hidden = mesh.length === 0;
  byId("ranks-note").textContent = `${mesh.map(({ name, size }) => `${name}=${size}`).join(", ")}; traffic is of one run at the largest dims`;
  const head = rankRow("th", ["Rank", "Place", "Weights", "Arena", "Sent", "Received", "Collectives"]);
  byId("rank-table").replaceChildren(head, ...ranks.map((rank) => rankRow("td", describeRank(rank))));
  byId("pipeline").hidden = !pipeline;
  if (!pipeline) return;
  byId("pipeline-note").textContent = `${Math.round(100 * pipeline.idle_share)}% idle, as a rough model predicts it at the largest dims`;
  if (pipeline.timeline[0].some((turn) => turn.backward)) byId("pipeline-note").textContent += "; backward turns are underlined";
  const rowOf = (turns, stage) => [element("span", `stage ${stage}`), element("div", "", ...turns.map((turn) => turnBox(turn, pipeline.chunks)))];
  byId("stages").replaceChildren(...pipeline.timeline.flatMap(rowOf));
}
