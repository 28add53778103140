// The boundary plot, and bars that lean towards one of two classes.

import { el, fill, quiet } from "./dom.js";

const MOST_BARS = 12;
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

export function signedBars(values, negative, positive, leading = []) {
  const largest = [...leading, ...values.toSorted((a, b) => Math.abs(b[1]) - Math.abs(a[1])).slice(0, MOST_BARS)];
  const reach = Math.max(...largest.map(([, value]) => Math.abs(value))) || 1;
  const bar = (value) => el(value < 0 ? "div.first" : "div.second", { style: { width: `${(50 * Math.abs(value)) / reach}%` } });
  const rows = largest.map(([name, value]) => [
    el("span.name", { title: name }, name), el("div.axis", {}, bar(value)), el("span.number", {}, value.toFixed(2)),
  ]);
  const key = el("div.sides", {}, el("span.first", {}, `← ${negative}`), el("span.second", {}, `${positive} →`));
  const rest = values.length > MOST_BARS && quiet(`The ${MOST_BARS} largest of ${values.length}.`);
  return [key, el("div.bars", {}, rows), rest];
}

export function boundaryChart(place, { classes, points, x_axis: xTitle, y_axis: yTitle }, caption) {
  Chart.getChart(place.querySelector("canvas") ?? "")?.destroy();
  const canvas = el("canvas", { role: "img", ariaLabel: `${classes.join(" against ")}. ${caption}` });
  fill(place, el("div.plot", {}, canvas), quiet(caption));
  const heights = points.map((point) => point.y);
  const spare = 0.06 * (Math.max(...heights) - Math.min(...heights)) || 1;
  const [min, max] = [Math.min(...heights) - spare, Math.max(...heights) + spare];
  // Colours are functions, so that a change between light and dark needs only a redraw.
  const [ink, faint, line] = ["text", "quiet", "line"].map((name) => () => colour(name));
  const rows = (label, k) => ({
    label, data: points.filter((point) => point.label === label), pointStyle: k ? "triangle" : "circle", pointRadius: 3 + k,
    backgroundColor: () => colour(k ? "second" : "first"), borderWidth: 0,
  });
  const upright = (label, places, style) => ({
    label, data: places.flatMap((x) => [{ x, y: min }, { x, y: max }, { x, y: null }]), showLine: true,
    pointRadius: 0, pointHitRadius: 0, pointStyle: "line", ...style,
  });
  const datasets = [
    ...classes.map(rows),
    { label: "support vector", data: points.filter((point) => point.support), pointRadius: 6.5, backgroundColor: "transparent", borderColor: faint },
    upright("boundary", [0], { borderColor: ink, borderWidth: 2 }),
    upright("margins", [-1, 1], { borderColor: faint, borderWidth: 1, borderDash: [5, 4] }),
  ];
  const axis = (text, more) => ({
    title: { display: true, text, color: faint }, ticks: { color: faint, includeBounds: false }, grid: { color: line }, border: { display: false }, ...more,
  });
  new Chart(canvas, {
    type: "scatter",
    data: { datasets },
    options: {
      animation: false,
      maintainAspectRatio: false,
      scales: { x: axis(xTitle), y: axis(yTitle, { min, max }) },
      plugins: { legend: { labels: { usePointStyle: true, boxHeight: 7, color: ink } } },
    },
  });
}

Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
matchMedia("(prefers-color-scheme: dark)").onchange = () => Object.values(Chart.instances).forEach((chart) => chart.update());
