// Fetches what the monitor has last seen, and shows it.

import { chart } from "./chart.js";
import { showCluster } from "./cluster.js";
import { byId, counted, duration, element, matches, menu, moment, note, show, state, table } from "./parts.js";

const chosen = { run: null, task: null, sweep: null, metric: null };
const underWay = new Set();
let latest = null;
let fetchedAt = 0;
let trouble = "";

// The token leaves the address bar, and stays with this tab.
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) sessionStorage.setItem("token", token);
  history.replaceState(null, "", location.pathname);
}

async function ask(what, query = {}) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const signal = AbortSignal.timeout(what === "state" ? 10000 : 120000);
  const reply = await fetch(`api/${what}?${new URLSearchParams(query)}`, { headers, signal }).catch(() => {
    throw new Error("The monitor does not answer. Is `gpuyard monitor --web` still running?");
  });
  const answer = await reply.json();
  if (!reply.ok) throw new Error(answer.error);
  return answer;
}

// Null if the same question is still open, so that a slow target gathers no pile of them.
async function askOnce(what, query) {
  const key = JSON.stringify([what, query]);
  if (underWay.has(key)) return null;
  underWay.add(key);
  return ask(what, query).catch((error) => ({ error: error.message })).finally(() => underWay.delete(key));
}

function showFreshness() {
  const since = (Date.now() - fetchedAt) / 1000;
  const alerts = trouble ? [trouble + (latest ? ` All that follows is at least ${duration(since)} old.` : "")] : [];
  for (const [name, what] of latest && !trouble ? [["cluster", "the cluster"], ["runs", "your runs"], ["nccl", "NCCL runs"]] : []) {
    const { stale, age_s: age, error } = latest[name];
    if (stale && age !== null) alerts.push(`Stale: what you see of ${what} is ${duration(age + since)} old. ${error ?? "No answer yet."}`);
    else if (error) alerts.push(`Nothing is known of ${what}. ${error}`);
  }
  show("alerts", [...alerts, ...(latest?.runs.data?.problems ?? [])].map((words) => element("p", {}, words)));
  document.body.classList.toggle("lost", Boolean(trouble));
  if (!latest) return;
  const { stale, age_s: age, error } = latest.cluster;
  document.body.classList.toggle("stale", stale);
  document.body.classList.toggle("no-cluster", age === null);
  const words = age !== null ? `polled ${duration(age + since)} ago` : error ? "no answer" : "asking the scheduler";
  show("age", state(trouble || error ? "failed" : stale ? "pending" : "succeeded", words));
}

function showRuns(runs) {
  const progress = ({ counts, tasks }) =>
    tasks.length > 1 ? Object.entries(counts).map(([name, count]) => `${count} ${name.replaceAll("_", " ")}`).join(", ") : "";
  const doubt = (run) => (run.stale && run.age_s !== null ? `stale: ${duration(run.age_s)} old` : "");
  const columns = [
    ["Name", (run) => element("button", { title: [run.id, run.purpose].join("\n") }, run.name)],
    ["Submitted", (run) => moment(run.created)],
    ["State", (run) => state(run.stale ? "unknown" : run.state, run.state)],
    ["", (run) => doubt(run) || progress(run) || run.reason, "words dim"],
  ];
  const found = runs.filter((run) => matches(run.id, run.name, run.kind, run.state, run.purpose));
  const marks = (run) => ({ "data-run": run.id, class: run.id === chosen.run ? "chosen" : "" });
  const nothing = !latest.runs.data ? "Not read yet." : runs.length ? "No run fits the filter." : "No runs yet. `gpuyard submit` starts one.";
  show("runs", found.length ? table(columns, found, marks) : note(nothing));
}

async function showLog(run) {
  if (!run) return;
  const begun = run.tasks.find((task) => task.state === run.state) ?? run.tasks[0];
  const task = run.tasks.find(({ label }) => label === chosen.task) ?? begun;
  const log = byId("log");
  const key = `${run.id} ${(chosen.task = task.label)}`;
  if (log.dataset.of !== key) {
    log.dataset.of = key;
    show("log");
    show("log-note", note("Reading…"));
  }
  if (document.activeElement?.name !== "task") {
    show("task-choice", menu("task", run.tasks.map((each) => [each.label, `${each.label}: ${each.state}`]), task.label));
  }
  const part = await askOnce("log", { run: run.id, task: task.label });
  if (!part || log.dataset.of !== key) return;
  const atEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 20;
  if (part.text !== undefined) show("log", part.text);
  if (atEnd) log.scrollTop = log.scrollHeight;
  const extent = part.behind ? "still reading towards its end" : part.cut ? "its last 64 KiB" : part.text ? "" : "no output yet";
  show("log-note", element("div", { class: part.error ? "failed" : "dim" }, [run.id, task.nodes, part.error ?? extent].filter(Boolean).join(" · ")));
}

async function showMetrics(runs) {
  const sweeps = runs.filter((run) => run.kind === "experiment" && run.backend !== "imported");
  const sweep = sweeps.find((run) => run.id === chosen.sweep) ?? sweeps[0];
  if (!sweep) return show("metrics", note("No experiment is among your newest runs."));
  byId("metrics").dataset.of = sweep.id;
  const answer = await askOnce("metrics", { run: sweep.id });
  if (!answer || byId("metrics").dataset.of !== sweep.id) return;
  const plots = answer.plots ?? [];
  const plot = plots.find(({ metric }) => metric === chosen.metric) ?? plots[0];
  show(
    "metrics-choice",
    menu("sweep", sweeps.map((run) => [run.id, `${run.name}, ${moment(run.created)}`]), sweep.id),
    plot && menu("metric", plots.map(({ metric }) => [metric, metric]), plot.metric),
  );
  show(
    "metrics",
    plot && chart(plot.groups, byId("metrics").clientWidth, { label: plot.metric }),
    answer.error && element("p", { class: "failed" }, answer.error),
    plot ? note(`Each value in the order reported, for ${plot.trials} of ${counted(answer.trials, "trial")}.`) : !answer.error && note("No trial has reported a metric yet."),
  );
}

function showBandwidth({ series, left_out: leftOut, unread }) {
  const point = ({ time, busbw, hosts, run }) => [Date.parse(time), busbw, `${busbw} GB/s on ${hosts}\n${moment(time)}, run ${run}`];
  const groups = series.map(({ name, points }) => ({ name, lines: [points.map(point)] }));
  show(
    "nccl",
    groups.length ? chart(groups, byId("nccl").clientWidth, { label: "GB/s", overTime: true }) : note("No figures yet. `gpuyard nccl run` measures one."),
    leftOut > 0 && note(`Not plotted: ${counted(leftOut, "test")} that failed, or whose log is not whole.`),
    unread > 0 && note(`Still to be read: ${counted(unread, "log")}.`),
  );
}

function showAll() {
  showFreshness();
  if (!latest) return;
  document.querySelector("main").hidden = false;
  show("target", [latest.backend, latest.host].filter(Boolean).join(" at "));
  if (latest.cluster.data) showCluster(latest.cluster.data);
  if (latest.nccl.data) showBandwidth(latest.nccl.data);
  const runs = latest.runs.data?.runs ?? [];
  const run = runs.find(({ id }) => id === chosen.run) ?? runs[0];
  chosen.run = run?.id;
  showRuns(runs);
  showLog(run);
  showMetrics(runs);
}

async function refresh() {
  try {
    [latest, fetchedAt, trouble] = [await ask("state"), Date.now(), ""];
  } catch (error) {
    trouble = error.message;
  }
  const starting = latest && [latest.cluster, latest.runs, latest.nccl].some((feed) => feed.age_s === null && !feed.error);
  setTimeout(refresh, starting ? 500 : Math.min(latest?.interval_s ?? 5, 5) * 1000);
  if (!document.hidden) showAll();
}

document.addEventListener("click", ({ target }) => {
  const { run, node } = target.closest("[data-run], [data-node]")?.dataset ?? {};
  if (run) Object.assign(chosen, { run, task: null });
  if (latest?.runs.data?.runs.some(({ id, kind }) => id === run && kind === "experiment")) chosen.sweep = run;
  if (node) byId("filter").value = byId("filter").value === node ? "" : node;
  if (run || node) showAll();
});
document.addEventListener("change", ({ target }) => {
  if (!Object.hasOwn(chosen, target.name)) return;
  chosen[target.name] = target.value;
  showAll();
});
byId("filter").addEventListener("input", showAll);
document.addEventListener("visibilitychange", showAll);
window.addEventListener("resize", showAll);
window.addEventListener("hashchange", takeToken);
setInterval(showFreshness, 1000);
takeToken();
refresh();
