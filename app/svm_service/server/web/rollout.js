// One version against the active one: why it was or was not promoted, its shadow, and what promoting would break.

import { call, describe, modelPath, versionsOf } from "./api.js";
import { inPageWords } from "./controls.js";
import { card, el, fill, quiet, table } from "./dom.js";
import { judged } from "./doubts.js";
import { reporting, warnings } from "./notices.js";
import { METRICS, counted, inQuotes, measured } from "./words.js";

const MOST_NAMED = 8;
const unless = (code) => (error) => (error.code === code ? null : Promise.reject(error));

// Old jobs are swept away, and an imported version's ran elsewhere.
async function jobOf({ model, version, source }) {
  const job = source.job && (await call("GET", `jobs/${source.job}`, { quietly: true }).catch(() => null));
  return job?.model === model && job.version === version ? job : null;
}

// How its job compared it with the active version, for as long as the winner is still being served.
export async function verdictOn(description) {
  const { model, version } = description;
  const job = await jobOf(description);
  const comparison = job?.comparison;
  const signs = description.warnings.filter(({ code }) => code === "suspect_table");
  // A version keeps those signs, though its job may be gone, or it was imported.
  if (!description.active && signs.length && !comparison?.active_version)
    return card(
      "Why it is not being served",
      warnings(signs),
      el("p", {}, "Its table may be broken. If it is sound, promote this version below."),
    );
  if (!job) return null;
  const winner = job.activated ? version : comparison?.active_version;
  const items = await versionsOf(model);
  if (!items.some((item) => item.active && item.version === winner)) return null;
  const alarms = warnings(job.warnings.filter(({ code }) => code === "suspect_table" || code === "breaking_change"));
  if (!comparison?.active_version) return alarms;
  const title = job.activated ? `It replaced version ${comparison.active_version}` : "Why it is not being served";
  return card(title, alarms, el("p", {}, inWords(comparison)));
}

function inWords({ metric, new_value: ours, active_value: theirs, active_version: other, ...comparison }) {
  if (!comparison.promoted && comparison.reasons.length)
    return `The table may be broken, so version ${other} stays active. If it is sound, promote this one below.`;
  if (ours === null || metric === "mase") return inPageWords(comparison.detail);
  const figures = `${measured(metric, ours)} for this version, and ${measured(metric, theirs)} for version ${other}`;
  const chance = comparison.beyond_chance ? "The difference is beyond chance." : "The difference may be chance.";
  const outcome = comparison.promoted ? "" : ` Version ${other} stays active. You can promote this one below.`;
  return `${METRICS[metric]} on ${counted(comparison.rows, "row")} new to both: ${figures}. ${chance}${outcome}`;
}

// Asks the user first, if there is a reason to doubt this version, or callers of the active one may fail with it.
export async function mayReplaceActive(name, version, ...further) {
  const [{ model, doubts }, active] = await Promise.all([
    judged(name, version),
    describe(name).catch(unless("no_active_version")),
  ]);
  if (model.active) return true;
  const changes = active ? differences(model, active) : [];
  const reasons = [
    ...further,
    ...[...model.warnings.filter(({ code }) => code === "suspect_table"), ...doubts].map(({ message }) =>
      inPageWords(message),
    ),
    changes.length > 0 && `It ${changes.join(", and ")}. Callers of version ${active.version} may fail.`,
  ].filter(Boolean);
  return !reasons.length || confirm([...reasons, `Serve version ${version} all the same?`].join("\n\n"));
}

function differences(ours, active) {
  const columns = ({ features }) => features.map(({ name }) => name);
  function beyond(verb, some, others) {
    const known = new Set(others);
    const further = some.filter((name) => !known.has(name));
    const rest = further.length > MOST_NAMED ? " among others" : "";
    return further.length > 0 && `${verb} ${inQuotes(further.slice(0, MOST_NAMED))}${rest}`;
  }
  return [
    ours.task !== active.task && `is for ${ours.task}, not ${active.task}`,
    ours.target !== active.target && `predicts “${ours.target}”, not “${active.target}”`,
    ours.options.quantile != active.options.quantile && "predicts another quantile",
    beyond("also needs", columns(ours), columns(active)),
    beyond("does not use", columns(active), columns(ours)),
    beyond("may answer", ours.classes, active.classes),
    beyond("never answers", active.classes, ours.classes),
  ].filter(Boolean);
}

// `show` draws it anew.
export function shadowCard(name) {
  const view = el("div.stack");
  let shown = "";
  const show = reporting(view, async () => {
    const items = await versionsOf(name, { quietly: true });
    const hasPair = items.some(({ active }) => active) && items.some(({ aliases }) => aliases.includes("shadow"));
    const report = hasPair && (await call("GET", `${modelPath(name)}/shadow`, { quietly: true }));
    if (JSON.stringify(report) !== shown || !view.firstChild) fill(view, report && shadowOf(report));
    shown = JSON.stringify(report);
  });
  show();
  return { view, show };
}

function shadowOf({ active, shadow, metric, labelled, detail }) {
  const line = (role, { version, metric_value: value }) => [
    `Version ${version}, ${role}`,
    value === null ? "not known yet" : measured(metric, value),
  ];
  const headings = [`On ${counted(labelled, "row")} with true labels`, METRICS[metric]];
  return card(
    "Shadow against active",
    quiet("The shadow answers live requests too, but nobody gets its answers."),
    el("p", {}, inPageWords(detail)),
    labelled > 0 && table("Live scores", headings, [line("active", active), line("shadow", shadow)]),
  );
}
