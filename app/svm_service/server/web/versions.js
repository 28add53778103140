// A model's versions side by side: promote, roll back, shadow and delete.

import { call, modelLink, modelPath, versionsOf } from "./api.js";
import { actions, button, el, fill, named, stackedTable } from "./dom.js";
import { judged } from "./doubts.js";
import { reporting, warnings } from "./notices.js";
import { mayReplaceActive } from "./rollout.js";
import { KERNELS, METRICS, counted, measured, moment, percent, purposeOf } from "./words.js";

const MOST_JUDGED = 5;

// `afterChange` redraws the page of one model, in place of this table alone.
export async function versions(name, afterChange) {
  const path = modelPath(name);
  const place = el("div.stack");
  const message = el("div");
  const redraw = afterChange ?? draw;
  const act = (text, action) => button(text, reporting(message, action), "small");

  async function promote(version) {
    if (!(await mayReplaceActive(name, version))) return;
    await call("PUT", `${path}/active`, { query: { weights: false }, json: { version } });
    if (afterChange) return afterChange(); // its heading then says which version is served
    await draw();
    fill(message, el("p.quiet", { role: "status" }, `Version ${version} is now being served.`));
    place.querySelector(".scroll").focus();
  }

  async function shadow(version) {
    const reply = await call(version ? "PUT" : "DELETE", `${path}/aliases/shadow`, { json: version && { version } });
    await (reply?.warnings.length ? draw() : redraw());
    fill(message, warnings(reply?.warnings ?? []));
  }

  async function remove(version) {
    if (!confirm(`Delete ${version ? `version ${version} of ${name}` : `${name} and all its versions`} for good?`))
      return;
    await call("DELETE", `${path}${version ? `/versions/${version}` : ""}`);
    const isGone = !version || place.querySelectorAll("tbody tr").length === 1;
    if (!isGone) await redraw();
    else if (afterChange) location.hash = "#/models";
    else place.closest(".card").remove();
  }

  function buttonsFor({ version, active, aliases, task }, activeVersion) {
    const isShadow = aliases.includes("shadow");
    return actions(
      !active && act(version < activeVersion ? "Roll back" : "Promote", () => promote(version)),
      isShadow
        ? act("End the shadow", () => shadow())
        : !active && task !== "forecast" && act("Shadow", () => shadow(version)),
      !active && !aliases.length && act("Delete", () => remove(version)),
    );
  }

  async function draw() {
    const items = (await versionsOf(name)).reverse();
    const activeVersion = items.find((item) => item.active)?.version ?? 0;
    // To judge a version loads it, so the list of all models does that only for those that are served.
    const isJudged = (item, place) => item.active || (afterChange && place < MOST_JUDGED);
    const shared = sharedFigures(items);
    const rows = items.map((item, k) => [...cellsOf(item, isJudged(item, k), shared), buttonsFor(item, activeVersion)]);
    const headings = ["Version", "Score", "Model", "From", "Actions"];
    fill(
      place,
      stackedTable(`Versions of ${name}`, headings, rows),
      actions(act("Delete the model", () => remove())),
      message,
    );
  }

  await draw();
  return place;
}

// Versions that were judged in different ways can be compared only if each shows the figures of all.
function sharedFigures(items) {
  const metrics = [...new Set(items.map(({ metric }) => metric))].filter((metric) => metric !== "accuracy");
  const hasThreshold = items.some(({ threshold }) => threshold);
  return (report) => {
    const others = metrics.filter((metric) => metric !== report.metric && report[metric] != null);
    const { recall, precision } = (hasThreshold && report.per_class?.[report.positive]) || {};
    return [
      ...others.map((metric) => `${METRICS[metric]} ${measured(metric, report[metric])}`),
      ...(recall == null
        ? []
        : [`Finds ${percent(recall)} of “${report.positive}”, and is right on ${percent(precision ?? 0)}`]),
    ];
  };
}

function cellsOf({ model, version, active, aliases, metric, metric_value: score, source, ...item }, isJudged, shared) {
  const link = el("a", { href: modelLink(model, version) }, `Version ${version}`);
  const badges = [active && el("span.badge", {}, "active"), aliases.map((alias) => el("span.badge.off", {}, alias))];
  const threshold = item.threshold ? `, threshold ${percent(item.threshold)}` : "";
  const accuracy = item.accuracy !== null && metric !== "accuracy" && `Accuracy ${percent(item.accuracy)}`;
  const mark = el("span.badge.doubted", { hidden: true }, "in doubt");
  const figures = el("div");
  if (isJudged)
    judged(model, version).then(
      ({ doubts, report }) => {
        mark.hidden = !doubts.length;
        fill(figures, report && shared(report).map((text) => el("div", {}, text)));
      },
      () => null, // its own page says why it cannot be loaded
    );
  const twoLines = (first, second) => named([first, el("div.quiet", {}, second)]);
  return [
    actions(link, badges),
    twoLines(
      [score === null ? "not scored" : `${METRICS[metric]} ${measured(metric, score)}`, " ", mark],
      [accuracy, figures],
    ),
    twoLines(purposeOf(item), `${KERNELS[item.kernel]}${threshold}`),
    twoLines(
      [counted(item.train_rows, "row"), source.file].filter(Boolean).join(" of "),
      [moment(item.created_at), source.note].filter(Boolean).join(": "),
    ),
  ];
}
