// Building blocks. Data only ever becomes text nodes, and the page's policy forbids any other way.

export const byId = (id) => document.getElementById(id);

export function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

export const element = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
export const note = (text) => element("p", { class: "dim" }, text);
export const state = (name, words = name) => element("span", { class: `state ${name}` }, words.replaceAll("_", " "));
export const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

// Leaves alone what has not changed, so that a selection or an open menu outlasts a refresh.
export function show(id, ...children) {
  const place = byId(id);
  const fresh = filled(place.cloneNode(false), {}, children);
  if (!fresh.isEqualNode(place)) place.replaceChildren(...fresh.childNodes);
}

// A column is [heading, row => content, class].
export function table(columns, rows, rowAttributes = () => ({})) {
  const cell = (content, kind = "") =>
    element("td", { class: kind, title: typeof content === "string" && content.length > 16 ? content : "" }, content);
  return element(
    "table",
    {},
    element("tr", {}, columns.map(([heading, , kind = ""]) => element("th", { class: kind }, heading))),
    rows.map((row) => element("tr", rowAttributes(row), columns.map(([, content, kind]) => cell(content(row), kind)))),
  );
}

// An option is [value, words].
export function menu(name, options, chosen) {
  const option = ([value, words]) => element("option", value === chosen ? { value, selected: "" } : { value }, words);
  return element("select", { name, "aria-label": name }, options.map(option));
}

export function duration(seconds) {
  if (seconds === null) return "";
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)} h ${Math.floor((seconds % 3600) / 60)} min`;
  return `${Math.floor(seconds / 86400)} days`;
}

export function moment(time, withDay = true) {
  const day = withDay ? { month: "short", day: "numeric" } : {};
  return new Date(time).toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
}

export function matches(...texts) {
  const wanted = byId("filter").value.trim().toLowerCase();
  return !wanted || texts.flat().some((text) => String(text).toLowerCase().includes(wanted));
}
