// The six plots. Each draws the chosen flow between `view.from` and `view.to`.

const DETAILED_WRITES = 1200;
const FULL_FRAME_BITS = 8 * 4200;
const LINK_GBPS = RUN.trace?.link_gbps * RUN.trace?.ports;
const most = (values) => values.reduce((a, b) => Math.max(a, b), 0);

function drawPackets(chart, { flow, from, to, packet: chosen }) {
  const { time, packet, path, kind, flight } = flow.writes, { ink, loss, accent } = chart.colours;
  const [first, last] = rowsBetween(flow.writes, from - flow.longestFlight, to);
  let low = Infinity, high = -Infinity;
  for (let row = first; row < last; row++) {
    if (time[row] + Math.max(flight[row], 0) < from) continue;
    low = Math.min(low, packet[row]);
    high = Math.max(high, packet[row]);
  }
  const nothing = to < CUT_AT ? "Nothing was sent in this time" : "Nothing was recorded in this time";
  if (low > high) return chart.label(nothing, chart.left + chart.width / 2, chart.height / 2, "center");
  const base = flow.first_psn, room = 1 + (high - low) * 0.03;
  chart.valueAxis(base + low - room, base + high + room, { least: 1, text: (value) => `${value % PSNS}` });
  const x = (row) => chart.x(time[row]), y = (row) => chart.y(base + packet[row]);
  const detailed = last - first <= DETAILED_WRITES, radius = last - first > 300 ? 1.8 : 2.8;

  if (chosen !== null) chart.box(chart.left, chart.y(base + chosen) - 6, chart.width, 12, accent, 0.14);
  const vacant = chart.vacancies(1);
  for (let row = first; row < last; row++) {
    if (!detailed) {
      if (vacant(x(row), y(row))) chart.box(x(row) - 1, y(row) - 1, 2, 2, chart.pathColour(path[row]));
      continue;
    }
    const colour = chart.pathColour(path[row]);
    if (flight[row] >= 0) chart.line([[x(row), y(row)], [chart.x(time[row] + flight[row]), y(row)]], colour, { globalAlpha: 0.45 });
    if (kind[row] & KIND.FLAG) chart.box(x(row) - radius - 1, y(row) - radius - 1, 2 * radius + 2, 2 * radius + 2, colour);
    else chart.circle(x(row), y(row), radius, colour);
  }

  // Where losses crowd, they keep a distance, so that the paths still show between them.
  const size = detailed ? 4 : 3, gap = detailed ? 1 : 14;
  const [roomForLoss, roomForResend] = [chart.vacancies(gap), chart.vacancies(gap)];
  for (let row = first; row < last; row++) {
    if (kind[row] & KIND.RESENT && roomForResend(x(row), y(row))) {
      const original = flow.firstCopy[packet[row]];
      if (detailed) chart.line([[x(original), y(row)], [x(row), y(row)]], loss, { lineWidth: 1, dash: [3, 3] });
      chart.circle(x(row), y(row), size + 1.5, ink, true);
    }
    if (kind[row] & LOST && roomForLoss(x(row), y(row))) chart.cross(x(row), y(row), size, loss);
  }
  for (const row of chosen === null || !detailed ? [] : copiesOf(flow, chosen).slice(0, 8)) {
    const fate = fateOf(kind[row]);
    chart.label(fate ?? (kind[row] & KIND.RESENT ? "resent" : "sent"), x(row) - 6, y(row) - 15, "right", fate ? loss : ink);
  }

  return (pointerX, pointerY) => {
    const [near, far] = rowsBetween(flow.writes, chart.time(pointerX - 12), chart.time(pointerX + 12));
    let best = null, nearest = 12;
    for (let row = near; row < far; row++) {
      // In a crowd, a loss or a resend is the likely aim.
      const distance = Math.hypot(x(row) - pointerX, y(row) - pointerY) - (kind[row] & (LOST | KIND.RESENT) ? size : 0);
      if (distance < nearest) [best, nearest] = [row, distance];
    }
    if (best === null) return null;
    const fate = fateOf(kind[best]) ?? (flight[best] < 0 ? "still on its way" : `arrived ${micros(flight[best])} later`);
    const sent = `${kind[best] & KIND.RESENT ? "resent" : "sent"} at ${micros(time[best])} on path ${pathName(path[best])}`;
    return { packet: packet[best], text: `PSN ${psnOf(flow, packet[best])}\n${sent}\n${fate}` };
  };
}

function drawPaths(chart, { flow, from, to }) {
  const { time, path, kind } = flow.writes, health = flow.health, { loss, warn, muted } = chart.colours;
  const lanes = RUN.trace.ports * RUN.trace.paths, pitch = chart.height / lanes, thick = pitch > 6 ? pitch - 3 : pitch;
  const bins = chart.bins(lanes > 64 ? 10 / chart.perNs : 0), top = (lane) => chart.top + lane * pitch;
  const sent = new Float64Array(lanes * bins.count), totals = new Float64Array(lanes), lost = new Float64Array(lanes);
  const spots = Math.floor(chart.width / 2) + 1, lostAt = new Float64Array(lanes * spots);
  const [first, last] = rowsBetween(flow.writes, from, to);
  for (let row = first; row < last; row++) {
    sent[path[row] * bins.count + bins.of(time[row])]++;
    totals[path[row]]++;
    if (!(kind[row] & LOST)) continue;
    lost[path[row]]++;
    lostAt[path[row] * spots + Math.floor((chart.x(time[row]) - chart.left) / 2)]++;
  }
  for (let lane = 0; lane < lanes; lane += Math.ceil(12 / pitch)) {
    chart.label(`path ${pathName(lane)}`, chart.left - 16, top(lane) + thick / 2, "right");
  }
  for (let lane = 0; lane < lanes; lane++) chart.box(chart.left - 11, top(lane), 6, thick, chart.pathColour(lane));
  chart.clip();
  const busiest = most(sent);
  sent.forEach((count, cell) => {
    if (!count) return;
    const [x, next] = [0, 1].map((edge) => Math.round(chart.x(bins.start + (cell % bins.count + edge) * bins.width)));
    chart.box(x, top(Math.floor(cell / bins.count)), next - x, thick, muted, 0.1 + 0.3 * count / busiest);
  });

  // Each pixel shows the mean share of a path's EVs that were suspended in its time.
  const columns = Math.ceil(chart.width), shares = new Map(), since = new Map();
  const settle = (lane, until) => {
    const [start, share] = since.get(lane) ?? [0, 0];
    if (!share) return;
    if (!shares.has(lane)) shares.set(lane, new Float64Array(columns));
    const a = Math.max(0, chart.x(start) - chart.left), b = Math.min(columns, chart.x(until) - chart.left);
    for (let n = Math.floor(a); n < b; n++) shares.get(lane)[n] += share * (Math.min(b, n + 1) - Math.max(a, n));
  };
  for (let row = 0; row < health.length && health.time[row] <= to; row++) {
    settle(health.path[row], health.time[row]);
    since.set(health.path[row], [health.time[row], health.suspended[row] / health.known[row]]);
  }
  for (const lane of since.keys()) settle(lane, time.at(-1));
  for (const [lane, columnShares] of shares) {
    columnShares.forEach((share, n) => share && chart.box(chart.left + n, top(lane) + thick * (1 - share), 1, thick * share, warn));
  }
  const worst = most(lostAt);
  lostAt.forEach((count, cell) => {
    const strength = 0.25 + 0.75 * count / worst;
    if (count) chart.box(chart.left + 2 * (cell % spots), top(Math.floor(cell / spots)), 2, Math.max(3, thick / 2), loss, strength);
  });

  return (x, y) => {
    const lane = Math.floor((y - chart.top) / pitch);
    if (lane < 0 || lane >= lanes) return null;
    const share = shares.get(lane)?.[Math.floor(x - chart.left)] ?? 0;
    const counts = `${number(totals[lane])} writes in view, ${number(lost[lane])} lost`;
    return { text: `path ${pathName(lane)}\n${counts}\n${number(100 * share)}% of its EVs suspended here` };
  };
}

// Calls `visit` with the bin and the row of each packet that arrived for the first time.
function eachArrival(flow, bins, visit) {
  const { time, flight, kind } = flow.writes;
  const [first, last] = rowsBetween(flow.writes, bins.start - flow.longestFlight, bins.end);
  for (let row = first; row < last; row++) {
    const arrival = time[row] + flight[row];
    if (kind[row] & KIND.FIRST && arrival >= bins.start && arrival < bins.end) visit(bins.of(arrival), row);
  }
}

function drawGoodput(chart, { flow, flows }) {
  // A bin of few frames would show their count, and not a rate.
  const bins = chart.bins(Math.max(12 * FULL_FRAME_BITS / LINK_GBPS, 8 / chart.perNs));
  const own = new Float64Array(bins.count), all = new Float64Array(bins.count);
  for (const each of flows.filter(({ dst }) => dst === flow.dst)) {
    eachArrival(each, bins, (bin, row) => {
      const gbps = 8 * each.writes.size[row] / bins.width;
      all[bin] += gbps;
      if (each === flow) own[bin] += gbps;
    });
  }
  chart.valueAxis(0, 1.05 * Math.max(LINK_GBPS, most(all)));
  chart.line(bins.outline(all), chart.colours.muted, { lineWidth: 1 });
  chart.area(bins.outline(own), chart.colours.accent);
  return (x) => {
    const bin = bins.of(chart.time(x));
    return { text: `${number(own[bin], 1)} Gb/s\n${number(all[bin], 1)} Gb/s into node ${flow.dst}\nover ${micros(bins.width, 0)}` };
  };
}

function drawDepth(chart, { flow }) {
  const bins = chart.bins(2 * FULL_FRAME_BITS / LINK_GBPS), depths = new Float64Array(bins.count);
  eachArrival(flow, bins, (bin, row) => (depths[bin] = Math.max(depths[bin], flow.writes.depth[row])));
  chart.valueAxis(0, 1.1 * Math.max(2, most(depths)), { least: 1 });
  chart.area(bins.outline(depths), chart.colours.accent);
  return (x) => ({ text: `up to ${number(depths[bins.of(chart.time(x))])} packets past a missing one` });
}

function drawWindow(chart, { flow, from, to }) {
  const { time, size } = flow.windows, [after, last] = rowsBetween(flow.windows, from, to);
  const first = Math.max(0, after - 1), points = [];
  chart.valueAxis(0, 1.1 * Math.max(1024, most(size.subarray(first, last))) / 1024);
  // Of the steps within one pixel, the lowest and the highest will do.
  for (let row = first; row < last; ) {
    const x = Math.max(chart.left - 2, Math.floor(chart.x(time[row])));
    let low = size[row], high = size[row];
    while (++row < last && chart.x(time[row]) < x + 1) [low, high] = [Math.min(low, size[row]), Math.max(high, size[row])];
    const next = Math.min(chart.left + chart.width + 2, Math.floor(chart.x(time[row] ?? flow.end)));
    points.push(...[low, high, size[row - 1]].map((value) => [x, chart.y(value / 1024)]), [next, chart.y(size[row - 1] / 1024)]);
  }
  chart.area(points, chart.colours.accent);
  return (x) => {
    const row = search(time, chart.time(x)) - 1;
    return row < 0 ? null : { text: `${number(size[row] / 1024, 1)} KiB` };
  };
}

function drawFlags(chart, { flow, from, to }) {
  const { time, packet, latency } = flow.flags, [first, last] = rowsBetween(flow.flags, from, to);
  const fromWire = (row) => time[row] - flow.writes.time[flow.firstCopy[packet[row]]];
  let least = first < last ? Infinity : 1000;
  for (let row = first; row < last; row++) least = Math.min(least, fromWire(row));
  const log = (ns) => Math.log10(Math.max(ns, 1)), low = Math.floor(log(least));
  const high = Math.max(low + 1, log(most(latency.subarray(first, last))) + 0.1);
  const ticks = multiples(1, low, high).flatMap((power) => (high - low < 2.5 ? [power, power + log(3)] : [power]));
  const text = (power) => number(10 ** power / 1000, digitsFor(10 ** power / 1000));
  chart.valueAxis(low, high, { text, ticks: ticks.filter((power) => power <= high) });
  const radius = last - first > 200 ? 1.3 : 2.5;
  for (const [ns, colour] of [[fromWire, chart.colours.muted], [(row) => latency[row], chart.colours.accent]]) {
    const vacant = chart.vacancies(2);
    for (let row = first; row < last; row++) {
      const x = chart.x(time[row]), y = chart.y(log(ns(row)));
      if (vacant(x, y)) chart.circle(x, y, radius, colour);
    }
  }
  return (x) => {
    const row = Math.min(last - 1, search(time, chart.time(x - 4)));
    if (row < first || Math.abs(chart.x(time[row]) - x) > 12) return null;
    const times = `${micros(latency[row])} after its token\n${micros(fromWire(row))} after its packet left`;
    return { packet: packet[row], text: `the flag with PSN ${psnOf(flow, packet[row])} landed\n${times}` };
  };
}

const PLOTS = [
  {
    id: "packets", title: "PSN", about: "when it left, coloured by path; a line ends where it arrived",
    keys: [["■", "muted", "flag"], ["✕", "loss", "lost"], ["○", "ink", "resent"]], height: 340, draw: drawPackets, namesFaults: true,
  },
  {
    id: "paths", title: "Path health", about: "shaded by how much was sent",
    keys: [["|", "loss", "lost"], ["■", "warn", "share of its EVs that the driver has suspended"]], height: 188, draw: drawPaths,
  },
  {
    id: "goodput", title: "Goodput", about: "Gb/s of new payload reaching the receiver",
    keys: [["—", "accent", "this flow"], ["—", "muted", "all flows to that node"]], height: 120, draw: drawGoodput,
  },
  { id: "depth", title: "Reorder depth", about: "how many PSNs past the oldest missing one a packet arrived", height: 110, draw: drawDepth },
  { id: "window", title: "Congestion window", about: "KiB", height: 110, draw: drawWindow },
  {
    id: "flags", title: "Flag latency", about: "µs until a flag is in memory",
    keys: [["●", "accent", "from the GPU's store"], ["●", "muted", "from its packet's first send"]], height: 130, draw: drawFlags,
  },
];
