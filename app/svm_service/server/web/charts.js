// Plots, and bars that lean towards one of two classes.

import { el, fill, quiet } from "./dom.js";
import { digitsFor, figure, shortened } from "./words.js";

const MOST_BARS = 12;
const DAY = 86_400_000;
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
// Colours are functions, so that a change between light and dark needs only a redraw.
const [ink, faint, line] = ["text", "quiet", "line"].map((name) => () => colour(name));
const tone = (k) => () => colour(k ? "second" : "first");

export function signedBars(values, negative, positive) {
  const largest = values.toSorted((a, b) => Math.abs(b[1]) - Math.abs(a[1])).slice(0, MOST_BARS);
  const reach = Math.max(...largest.map(([, value]) => Math.abs(value))) || 1;
  const written = digitsFor(reach / 10);
  const bar = (value) =>
    el(value < 0 ? "div.first" : "div.second", { style: { width: `${(50 * Math.abs(value)) / reach}%` } });
  const rows = largest.map(([name, value]) => [
    el("span.name", {}, name),
    el("div.axis", {}, bar(value)),
    el("span.number", {}, written(value)),
  ]);
  const key = el("div.sides", {}, el("span.first", {}, `← ${negative}`), el("span.second", {}, `${positive} →`));
  const rest = values.length > MOST_BARS && quiet(`The ${MOST_BARS} largest of ${values.length}.`);
  return [key, el("div.bars", {}, rows), rest];
}

export function boundaryChart(place, { classes, points, x_axis: xTitle }, caption) {
  place.firstChild?.chart?.destroy();
  const heights = points.map((point) => point.y);
  const spare = 0.06 * (Math.max(...heights) - Math.min(...heights)) || 1;
  const min = Math.min(...heights) - spare;
  const max = Math.max(...heights) + spare;
  const rows = (label, k) => ({
    label: shortened(label),
    data: points.filter((point) => point.label === label),
    pointStyle: k ? "triangle" : "circle",
    pointRadius: 3 + k,
    backgroundColor: tone(k),
    borderWidth: 0,
  });
  const upright = (label, places, style) => ({
    label,
    data: places.flatMap((x) => [
      { x, y: min },
      { x, y: max },
      { x, y: null },
    ]),
    showLine: true,
    pointRadius: 0,
    pointHitRadius: 0,
    pointStyle: "line",
    ...style,
  });
  const datasets = [
    ...classes.map(rows),
    {
      label: "support vector",
      data: points.filter((point) => point.support),
      pointRadius: 6.5,
      backgroundColor: "transparent",
      borderColor: faint,
    },
    upright("boundary", [0], { borderColor: ink, borderWidth: 2 }),
    upright("margins", [-1, 1], { borderColor: faint, borderWidth: 1, borderDash: [5, 4] }),
  ];
  fill(
    place,
    xyChart(xTitle, "How else the rows differ most", datasets, {
      y: { min, max },
      label: `${classes.join(" against ")}. ${caption}`,
    }),
    quiet(caption),
  );
}

// `points` are pairs of a time and a value. Ticks stand at those times, and days are the service's own, in UTC.
export function timeChart(title, points) {
  const data = points.map(([time, y]) => ({ x: Date.parse(time), y }));
  const areDays = data.every(({ x }) => x % DAY === 0);
  const style = areDays ? { dateStyle: "medium", timeZone: "UTC" } : { dateStyle: "medium", timeStyle: "short" };
  return xyChart("", title, [{ label: title, data, showLine: true }], {
    x: {
      afterBuildTicks: (axis) => (axis.ticks = data.map(({ x }) => ({ value: x }))),
      ticks: { color: faint, callback: (time) => new Date(time).toLocaleString([], style), maxRotation: 0 },
    },
  });
}

// The past of a series, and its forecast within a band. Times are dates or numbers.
export function bandChart(title, series, past, future) {
  const all = [...past, ...future];
  // In UTC, so that no summer time moves them. They are shown as the service wrote them.
  const place = (time) =>
    typeof time === "number"
      ? time
      : Date.parse(time.length > 10 && !/Z|[+-]\d\d:\d\d$/.test(time) ? `${time.replace(" ", "T")}Z` : time);
  const written = new Map(all.map(({ time }) => [place(time), String(time)]));
  const lineOf = (label, items, y, style) => ({
    label,
    data: items.map((item) => ({ x: place(item.time), y: y(item) })),
    showLine: true,
    pointRadius: items.length > 1 ? 0 : 3,
    pointHitRadius: 6,
    ...style,
  });
  const band = { borderWidth: 0, backgroundColor: () => `${colour("second")}33` };
  const datasets = [
    lineOf("past", past, ({ value }) => value),
    lineOf("forecast", future, ({ value }) => value),
    lineOf("low", future, ({ interval }) => interval[0], band),
    lineOf("high", future, ({ interval }) => interval[1], { ...band, fill: "-1" }),
  ];
  const plot = xyChart("", title, future.length ? datasets : datasets.slice(0, 1), {
    label: `The past and the forecast of ${series || title}`,
    x: {
      bounds: "data",
      afterBuildTicks: (axis) => (axis.ticks = [...written.keys()].map((value) => ({ value }))),
      ticks: { color: faint, callback: (time) => written.get(time), maxRotation: 0, autoSkipPadding: 30 },
    },
  });
  const label = ({ dataset, parsed }) => `${written.get(parsed.x)}, ${dataset.label}: ${figure(parsed.y)}`;
  plot.chart.options.plugins.tooltip.callbacks.label = label;
  return plot;
}

export function xyChart(xTitle, yTitle, datasets, { x, y, label = `${yTitle} against ${xTitle || "time"}` } = {}) {
  const canvas = el("canvas", { role: "img", ariaLabel: label });
  const plot = el("div.plot", {}, canvas);
  const axis = (text, longest, more) => ({
    title: { display: true, text: shortened(text, longest), color: faint },
    ticks: { color: faint, includeBounds: false },
    grid: { color: line },
    border: { display: false },
    ...more,
  });
  plot.chart = new Chart(canvas, {
    type: "scatter",
    data: { datasets: datasets.map((own, k) => ({ backgroundColor: tone(k), borderColor: tone(k), ...own })) },
    options: {
      animation: false,
      maintainAspectRatio: false,
      scales: { x: axis(xTitle, 60, x), y: axis(yTitle, 44, y) },
      plugins: { legend: { display: datasets.length > 1, labels: { usePointStyle: true, boxHeight: 7, color: ink } } },
    },
  });
  return plot;
}

Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
matchMedia("(prefers-color-scheme: dark)").onchange = () =>
  Object.values(Chart.instances).forEach((chart) => chart.update());
