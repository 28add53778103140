// Training jobs: sending one, following it, and the list of the latest. They live in the service, not in the page.

import { asError, call, modelLink, pause } from "./api.js";
import { button, card, el, fill, quiet } from "./dom.js";
import { inPageWords } from "./controls.js";
import { problem, reporting } from "./notices.js";

const IN_FLIGHT_BYTES = 16 * 2 ** 20; // so much may already have arrived, whatever the progress says
const POLL = { timeout: 8000 }; // a service that hangs must look like one that has stopped
const NO_ANSWER = "The service does not answer. Its jobs are kept, and go on when it is back.";
const isUnfinished = (job) => job.status === "queued" || job.status === "running";
const resultLink = (job) =>
  el("a", { href: modelLink(job.model, job.version) }, `version ${job.version} of ${job.model}`);

// By job, so that a version's page can train on them again.
export const sentFiles = new Map();

// Shows progress in `status`, and opens the new version if the user is still looking at that.
// `afterwards` gets the job that succeeded, before its version is opened.
export async function train(form, status, afterwards) {
  const bar = el("progress", { value: 0, ariaLabel: "Training progress" });
  const stage = el("span", { role: "status" }, "uploading");
  const reason = el("div");
  const upload = new AbortController();
  const size = form.file.reduce((sum, file) => sum + file.size, 0);
  let isCancelled = false;
  let isLost = false;
  let job = null;
  const cancel = button("Cancel", () => {
    isCancelled = cancel.disabled = true;
    // An upload that may be complete is not dropped: its job would start unseen.
    if (!job && (1 - bar.value) * size > IN_FLIGHT_BYTES) upload.abort();
    draw();
  });

  function draw() {
    if (isLost) stage.textContent = "no answer";
    else stage.textContent = isCancelled ? "cancelling" : job.progress.stage;
    const plan = isCancelled ? " This one will be cancelled then, if you keep this page open." : "";
    const waiting = job?.waiting_for ? `Waiting for: ${job.waiting_for}` : "";
    const text = isLost ? NO_ANSWER + plan : waiting;
    if (text !== reason.textContent) fill(reason, text ? (isLost ? problem(new Error(text)) : quiet(text)) : null);
  }

  fill(status, el("div.working", {}, stage, bar, cancel), reason);
  job = await call("POST", "train", { form, signal: upload.signal, onUpload: (share) => (bar.value = share) });
  sentFiles.set(job.id, form.file);
  while (isUnfinished(job)) {
    bar.value = job.progress.fraction;
    draw();
    try {
      job = await (isCancelled ? cancelled(job) : call("GET", `jobs/${job.id}`, { query: { wait: 0.25 }, ...POLL }));
      isLost = false;
    } catch (error) {
      if (error.status < 500) throw error;
      isLost = true;
      await pause(1000);
    }
  }
  if (job.error) throw asError(job.error);
  if (job.status === "cancelled") return fill(status, quiet("Training was cancelled."));
  if (!isCancelled) await afterwards?.(job);
  fill(status, quiet(isCancelled ? "Too late to cancel: it had already made " : "Trained ", resultLink(job), "."));
  if (status.isConnected && !isCancelled) location.hash = modelLink(job.model, job.version);
}

async function cancelled({ id }) {
  try {
    return await call("POST", `jobs/${id}/cancel`, POLL);
  } catch (error) {
    if (error.code !== "job_finished") throw error;
    return call("GET", `jobs/${id}`, POLL);
  }
}

export function jobList() {
  const list = el("ul.jobs");
  const message = el("div");
  const lost = el("p.problem", { hidden: true }, NO_ANSWER);
  const view = card("Jobs", lost, list, message);
  view.hidden = true;
  const lines = new Map(); // kept between polls, so that a button is not replaced under a finger
  async function poll() {
    const filters = [{ limit: 5 }, { status: "running" }, { status: "queued" }];
    const asks = filters.map((query) => call("GET", "jobs", { query, quietly: true, ...POLL }));
    const found = (await Promise.all(asks)).flatMap((page) => page.items);
    found.sort((a, b) => b.created_at.localeCompare(a.created_at));
    const jobs = new Map(found.map((job) => [job.id, job]));
    if ([...jobs.keys()].join() !== [...lines.keys()].join()) {
      lines.clear();
      for (const job of jobs.values()) lines.set(job.id, jobLine(job, message));
      fill(
        list,
        [...lines.values()].map(({ line }) => line),
      );
    }
    for (const job of jobs.values()) lines.get(job.id).update(job);
    view.hidden = !jobs.size;
  }
  async function keepPolling() {
    try {
      if (view.isConnected && !document.hidden) await poll();
      lost.hidden = true;
    } catch (error) {
      lost.hidden = error.status < 500;
      await pause(2000);
    }
    list.hidden = !lost.hidden; // what it last said may no longer be true
    setTimeout(keepPolling, 1000);
  }
  setTimeout(keepPolling); // once the view is on the page
  return view;
}

function jobLine({ id, model, file }, message) {
  const state = el("span.state");
  const time = el("span.quiet");
  const bar = el("progress", { ariaLabel: `Progress of ${model}` });
  const stop = button(
    "Stop",
    reporting(message, () => cancelled({ id })),
    "small",
  );
  let shown = "";
  function update(job) {
    bar.value = job.progress.fraction;
    bar.hidden = stop.hidden = !isUnfinished(job);
    const seconds = (new Date(job.finished_at ?? Date.now()) - new Date(job.started_at ?? job.created_at)) / 1000;
    time.textContent = `${Math.max(0, Math.round(seconds))} s`;
    const text = stateOf(job);
    if (text !== shown) fill(state, outcomeOf(job) ?? text);
    shown = text;
  }
  return { line: el("li", {}, el("strong", { title: file ?? "" }, model), state, bar, time, stop), update };
}

function stateOf(job) {
  if (job.waiting_for) return `Waiting for: ${job.waiting_for}`;
  return isUnfinished(job) ? job.progress.stage : job.status;
}

function outcomeOf(job) {
  if (job.version) return resultLink(job);
  return job.error && el("p.problem", {}, inPageWords(job.error.detail));
}
