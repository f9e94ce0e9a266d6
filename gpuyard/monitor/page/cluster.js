// The scheduler's side: totals, nodes and the queue.

import { byId, counted, duration, element, matches, note, show, state, table } from "./parts.js";

const KINDS = ["used", "free", "unavailable", "unknown"];
const MOST_CARDS = 24;
const MOST_ROWS = 300;

const summary = (gpus) => KINDS.filter((kind) => gpus[kind]).map((kind) => `${gpus[kind]} ${kind}`).join(", ") || "no GPUs";

const percent = (value) => (value === null ? "?" : `${value}%`);

// With `each`, a cell for every GPU. Otherwise a stretch for every kind.
function bar(gpus, each = false) {
  const cells = KINDS.filter((kind) => gpus[kind]).flatMap((kind) =>
    Array.from({ length: each ? gpus[kind] : 1 }, () => {
      const cell = element("i", { class: kind });
      cell.style.flexGrow = each ? 1 : gpus[kind];
      return cell;
    }),
  );
  const content = cells.length ? cells : element("i", { class: "unknown" });
  return element("div", { class: "bar", role: "img", "aria-label": summary(gpus) }, content);
}

function showTiles({ gpus, nodes, users, use, use_problem: problem }) {
  const tile = (label, number, kind, rest) =>
    element("div", { class: "tile" }, element("div", {}, label), element("b", { class: kind }, number), element("span", { class: "dim" }, rest));
  const sum = (key) => users.reduce((total, user) => total + user[key], 0);
  const closed = nodes.filter((node) => !node.available).length;
  show(
    "tiles",
    gpus.unknown ? tile("GPUs", gpus.unknown, "", "use not known") : [
      tile("GPUs used", gpus.used, "used", `of ${gpus.total}`),
      tile("GPUs free", gpus.free, "free"),
    ],
    use && tile(use.simulated ? "Simulated use" : "Real use", percent(use.percent), "", use.not_measured ? `${use.not_measured} not measured` : ""),
    problem && tile("Real use", "?", "", problem),
    tile("GPUs unavailable", gpus.unavailable, gpus.unavailable ? "unavailable" : ""),
    tile("Nodes in service", nodes.length - closed, "", `of ${nodes.length}`),
    users && tile("Jobs running", sum("running"), ""),
    users && tile("Jobs waiting", sum("waiting"), sum("waiting") ? "pending" : "", `for ${counted(sum("gpus_wanted"), "GPU")}`),
  );
}

function showNodes({ nodes, gpus, queue }) {
  const holders = new Map();
  for (const job of queue ?? []) {
    for (const { node } of job.holdings) holders.set(node, (holders.get(node) ?? new Set()).add(job.user));
  }
  const usersOf = (node) => [...(holders.get(node.name) ?? [])];
  const found = nodes.filter((node) => matches(node.name, node.state, node.reason, node.partitions, node.types, usersOf(node)));
  const dense = found.length > MOST_CARDS;
  const card = (node) => {
    const load = node.use.length && `load ${percent(node.use_percent)}`;
    const each = node.use.map((gpu, index) => `GPU ${index}: ${gpu ? `${percent(gpu.percent)}, ${gpu.used_mib ?? "?"} MiB, ${gpu.watts ?? "?"} W` : "not measured"}`);
    const facts = [load, node.types.join(" "), node.state, node.full && node.unavailable && "no free CPU"].filter(Boolean).join(" · ");
    const title = [node.name, facts, summary(node), node.partitions.join(", "), usersOf(node).join(", "), node.reason, ...each];
    return element(
      "div",
      { class: node.available ? "node" : "node closed", title: title.filter(Boolean).join("\n"), "data-node": node.name },
      !dense && element("div", {}, element("b", {}, node.name)),
      bar(node, !dense && node.total <= 16),
      !dense && [element("div", {}, summary(node)), element("div", { class: "dim" }, facts)],
    );
  };
  const kinds = KINDS.filter((kind) => kind !== "unknown" || gpus.unknown);
  show("legend", kinds.map((kind) => element("span", {}, element("i", { class: kind }), kind)));
  show(
    "nodes",
    element("div", { class: dense ? "dense" : "" }, found.map(card)),
    dense && note("Each block is a node. Point at one, click it, or filter."),
    !found.length && note(nodes.length ? "No node fits the filter." : "The target lists no nodes."),
  );
  const closed = found.filter((node) => !node.available);
  const columns = [
    ["Out of service", (node) => node.name],
    ["State", (node) => state("unavailable", node.state)],
    ["Reason", (node) => node.reason, "words"],
  ];
  show("closed", closed.length ? table(columns, closed) : found.length > 0 && note("None of them is drained or down."));
}

function showGroups({ partitions, types, users, gpus }) {
  const group = (heading, rows) =>
    rows.length > 0 &&
    table(
      [
        [heading, (row) => row.name],
        ["", (row) => bar(row)],
        ["Used", (row) => (row.unknown ? "?" : row.used), "number"],
        ["Free", (row) => (row.unknown ? "?" : row.free), "number"],
        ["Total", (row) => row.total, "number"],
      ],
      rows,
    );
  const columns = [
    ["User", (user) => user.name],
    ["", (user) => bar({ used: user.gpus, unknown: Math.max(0, gpus.total - user.gpus) })],
    ["Used", (user) => user.gpus + (user.shards ? ` + ${counted(user.shards, "shard")}` : ""), "number"],
    ["Waits for", (user) => user.gpus_wanted, "number"],
    ["Jobs", (user) => user.running + user.waiting, "number"],
  ];
  show("groups", group("Partition", partitions), types.length > 1 && group("Type", types), users?.length > 0 && table(columns, users));
}

function showIdle({ use }) {
  const jobs = (use?.idle_jobs ?? []).filter((job) => matches(job.id, job.name, job.user, job.idle.map((gpu) => gpu.node)));
  const columns = [
    ["Job", (job) => job.id],
    ["Name", (job) => job.name],
    ["User", (job) => job.user],
    ["Idle GPUs", (job) => `${job.idle.length} of ${job.gpus}`, "number"],
    ["For", (job) => duration(Math.min(...job.idle.map((gpu) => gpu.seconds))), "number"],
    ["Which", (job) => job.idle.map((gpu) => `${gpu.node}:${gpu.index}`).join(" "), "words"],
  ];
  byId("idle-part").hidden = !jobs.length;
  show("idle-after", use && `for ${duration(use.idle_after_s)} or more`);
  show("idle", jobs.length > 0 && table(columns, jobs.slice(0, MOST_ROWS)));
}

function showQueue({ queue, use, queue_left_out: leftOut = 0 }) {
  const found = (queue ?? []).filter((job) => matches(job.id, job.name, job.user, job.partition, job.state, job.nodes, job.reason));
  // Some of both, or a busy cluster would never show why anything waits.
  const rows = [false, true].flatMap((waiting) => found.filter((job) => job.waiting === waiting).slice(0, MOST_ROWS / 2));
  const gpus = (job) => (job.tasks > 1 ? `${job.tasks} × ` : "") + (job.shards ? counted(job.shards, "shard") : job.gpus);
  const columns = [
    ["Job", (job) => job.id],
    ["Name", (job) => job.name],
    ["User", (job) => job.user],
    ["Partition", (job) => job.partition],
    ["State", (job) => state(job.waiting ? "pending" : "running", job.state)],
    ["GPUs", gpus, "number"],
    ...(use ? [["Load", (job) => (job.waiting || !job.gpus ? "" : percent(job.use_percent)), "number"]] : []),
    ["Time", (job) => duration(job.seconds), "number"],
    ["Nodes, or why it waits", (job) => [job.nodes, job.reason].filter(Boolean).join(": "), "words"],
  ];
  const all = (queue?.length ?? 0) + leftOut;
  show("queue-count", rows.length < all ? `${rows.length} of ${all} shown` : queue && "all users");
  const nothing = !queue ? "This backend shows no queue." : all ? "No job fits the filter." : "The queue is empty.";
  show("queue", rows.length ? table(columns, rows) : note(nothing));
}

export function showCluster(cluster) {
  for (const part of [showTiles, showIdle, showNodes, showGroups, showQueue]) part(cluster);
}
