// Line charts in SVG.

import { element, filled, moment } from "./parts.js";

const HEIGHT = 190;
const MARGIN = { left: 54, right: 26, top: 8, bottom: 24 };
const COLOURS = 8;

const shape = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const colour = (number) => (number < COLOURS ? `c${number}` : "rest");
const plain = (value) => (value && (Math.abs(value) >= 1e6 || Math.abs(value) < 1e-3) ? Number(value.toPrecision(4)).toExponential() : String(Number(value.toPrecision(6))));

function range(values, least) {
  const [low, high] = values.reduce(([a, b], value) => [Math.min(a, value), Math.max(b, value)], [Infinity, -Infinity]);
  const room = high - low > Math.abs(low) * 1e-9 ? 0 : (least ?? (Math.abs(low) / 10 || 1));
  return [low - room, high + room];
}

function roundStep(span) {
  const power = 10 ** Math.floor(Math.log10(span / 5));
  return power * ([1, 2, 5].find((factor) => factor * power >= span / 5) ?? 10);
}

function ticks([low, high], step) {
  const first = Math.ceil(low / step - 1e-9);
  const count = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length: Math.min(count, 20) || 0 }, (_, number) => (first + number) * step);
}

function timeStep(span) {
  const minutes = [1, 2, 5, 15, 30, 60, 180, 360, 720, 1440].find((each) => each * 60000 >= span / 4);
  return (minutes ?? 1440 * Math.ceil(span / 4 / 86400000)) * 60000;
}

// A group is {name, lines}, a line is a list of [x, y, words], and a y of null is a gap.
export function chart(groups, width, { label, overTime = false }) {
  const points = groups.flatMap((group) => group.lines.flat()).filter(([, y]) => y !== null);
  if (!points.length) return element("p", { class: "dim" }, "There is no finite value to plot.");
  const xs = range(points.map(([x]) => x), overTime ? 60000 : 1);
  const seen = range([...points.map(([, y]) => y), ...(overTime ? [0] : [])]);
  const step = roundStep(seen[1] - seen[0]);
  const ys = [Math.floor(seen[0] / step) * step, Math.ceil(seen[1] / step) * step];
  const across = (x) => MARGIN.left + ((x - xs[0]) / (xs[1] - xs[0])) * (width - MARGIN.left - MARGIN.right);
  const up = (y) => HEIGHT - MARGIN.bottom - ((y - ys[0]) / (ys[1] - ys[0])) * (HEIGHT - MARGIN.top - MARGIN.bottom);
  const span = xs[1] - xs[0];

  function draw(line) {
    const stretches = [[]];
    for (const point of line) point[1] === null ? stretches.push([]) : stretches.at(-1).push(point);
    return stretches.flatMap((stretch) => [
      shape("polyline", { points: stretch.map(([x, y]) => `${across(x).toFixed(1)},${up(y).toFixed(1)}`).join(" ") }),
      ...(overTime ? stretch : stretch.slice(-1)).map(([x, y, words]) =>
        shape("circle", { cx: across(x), cy: up(y), r: 3 }, shape("title", {}, words ?? plain(y))),
      ),
    ]);
  }

  const picture = shape(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": label },
    ticks(ys, step).flatMap((y) => [
      shape("line", { x1: MARGIN.left, x2: width - MARGIN.right, y1: up(y), y2: up(y) }),
      shape("text", { x: MARGIN.left - 8, y: up(y) + 4, "text-anchor": "end" }, plain(y)),
    ]),
    ticks(xs, overTime ? timeStep(span) : Math.max(1, roundStep(span))).map((x) =>
      shape("text", { x: across(x), y: HEIGHT - 6, "text-anchor": "middle" }, overTime ? moment(x, span > 43200000) : plain(x)),
    ),
    // The first lies on top.
    groups.map((group, number) => shape("g", { class: colour(number) }, shape("title", {}, group.name), group.lines.flatMap(draw))).reverse(),
  );
  const names = groups.slice(0, COLOURS).map((group) => group.name);
  if (groups.length > COLOURS) names.push(`${groups.length - COLOURS} more`);
  const key = names.map((name, number) => element("span", {}, element("i", { class: colour(number) }), name));
  return [picture, element("div", { class: "key" }, key)];
}
