"use strict";
// The run's data: unpacks what packing.py wrote, and answers questions about it.

const RUN = JSON.parse(document.getElementById("data").textContent);
const KIND = RUN.trace?.kinds ?? {};
const LOST = KIND.DROPPED | KIND.TRIMMED | KIND.CORRUPTED;
const CUT_AT = RUN.trace?.full_at ?? Infinity;
const PSNS = 1 << 24;

async function unpackColumn({ type, steps, data }) {
  const text = atob(data), bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  // One type for all columns keeps the drawing loops fast.
  const values = new Float64Array(new window[`${type}Array`](await new Response(stream).arrayBuffer()));
  if (steps) for (let n = 1; n < values.length; n++) values[n] += values[n - 1];
  return values;
}

async function unpackFlows() {
  const flows = RUN.flows.map((flow, index) => ({ index, ...flow, ...RUN.trace.flows[index] }));
  for (const [table, { rows, columns }] of Object.entries(RUN.trace.tables)) {
    flows.forEach((flow, n) => (flow[table] = { length: rows[n] }));
    for (const [name, packed] of Object.entries(columns)) {
      const values = await unpackColumn(packed);
      let at = 0;
      for (const flow of flows) flow[table][name] = values.subarray(at, (at += flow[table].length));
    }
  }
  for (const flow of flows) index(flow);
  return flows;
}

// Links each packet's copies, and finds the losses and the flow's span of time.
function index(flow) {
  const { length, time, packet, kind, flight } = flow.writes;
  let packets = 0;
  flow.longestFlight = 0;
  flow.losses = [];
  for (let row = 0; row < length; row++) {
    packets = Math.max(packets, packet[row] + 1);
    flow.longestFlight = Math.max(flow.longestFlight, flight[row]);
    if (kind[row] & LOST) flow.losses.push(row);
  }
  flow.firstCopy = new Int32Array(packets).fill(-1);
  flow.nextCopy = new Int32Array(length);
  for (let row = length - 1; row >= 0; row--) {
    flow.nextCopy[row] = flow.firstCopy[packet[row]];
    flow.firstCopy[packet[row]] = row;
  }
  flow.end = Math.max(length ? time[length - 1] + flow.longestFlight : 0, flow.flags.time.at(-1) ?? 0);
}

// The first index of a sorted array whose value is not below `value`.
function search(values, value) {
  let low = 0, high = values.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (values[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

function rowsBetween(table, from, to) {
  return [search(table.time, from), search(table.time, Math.floor(to) + 1)];
}

function copiesOf(flow, packet) {
  const rows = [];
  for (let row = flow.firstCopy[packet] ?? -1; row >= 0; row = flow.nextCopy[row]) rows.push(row);
  return rows;
}

// The first flag at or after a packet is the one that vouches for it.
function flagOf(flow, packet) {
  const row = search(flow.flags.packet, packet);
  return row < flow.flags.length ? row : null;
}

const psnOf = (flow, packet) => (flow.first_psn + packet) % PSNS;
const packetOf = (flow, psn) => (psn - flow.first_psn + PSNS) % PSNS;
const fateOf = (kind) => ["DROPPED", "TRIMMED", "CORRUPTED"].find((name) => kind & KIND[name])?.toLowerCase();

function pathName(path) {
  const { ports, paths } = RUN.trace;
  return ports > 1 ? `${Math.floor(path / paths)}.${path % paths}` : `${path}`;
}

const formats = [];
function number(value, digits = 0) {
  formats[digits] ??= new Intl.NumberFormat("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
  return formats[digits].format(value);
}
const micros = (ns, digits = 3) => `${number(ns / 1000, digits)} µs`;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
