// Calls to the public API. A refusal becomes an Error; a missing key is asked for.

export const hasKey = () => sessionStorage.getItem("key") !== null;
let asking = null;

export async function call(method, path, { query = {}, json, form, asBlob, onUpload, signal } = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  const url = given.length ? `${path}?${new URLSearchParams(given)}` : path;
  let body = json && JSON.stringify(json);
  if (form) {
    body = new FormData();
    for (const [name, value] of Object.entries(form)) body.append(name, value);
  }
  for (;;) {
    const reply = await send(method, url, body, onUpload, signal);
    if (reply.status < 300) return asBlob ? reply.response : JSON.parse((await reply.response?.text()) || "null");
    const isProblem = reply.getResponseHeader("Content-Type")?.includes("problem+json");
    const { code, detail } = isProblem ? JSON.parse(await reply.response.text()) : {};
    const needsKey = code === "unauthorized" || code === "read_only_key";
    if (!needsKey) throw Object.assign(new Error(detail ?? `The service answered with status ${reply.status}.`), { code });
    if (!(await (asking ??= askForKey(code)))) throw new Error("This needs an API key. Try again to enter one.");
  }
}

// fetch cannot report the progress of an upload.
function send(method, url, body, onUpload, signal) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(method, url);
    request.responseType = "blob";
    if (hasKey()) request.setRequestHeader("Authorization", `Bearer ${sessionStorage.getItem("key")}`);
    if (typeof body === "string") request.setRequestHeader("Content-Type", "application/json");
    if (onUpload) request.upload.onprogress = (event) => onUpload(event.loaded / event.total);
    signal?.addEventListener("abort", () => request.abort());
    request.onload = () => resolve(request);
    request.onabort = () => reject(new Error("The upload was cancelled."));
    request.onerror = () => reject(new Error("The service did not answer. Check that it is running."));
    request.send(body);
  });
}

function askForKey(code) {
  const dialog = document.querySelector("dialog");
  const form = dialog.querySelector("form");
  let reason = hasKey() ? "That key was not accepted." : "It is kept in this tab until you close it.";
  if (code === "read_only_key") reason = "The key that you gave may only predict and read.";
  document.getElementById("key-reason").textContent = reason;
  form.reset();
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      if (dialog.returnValue) sessionStorage.setItem("key", form.elements.key.value.trim());
      asking = null;
      resolve(Boolean(dialog.returnValue));
    };
  });
}

export const modelPath = (name) => `models/${encodeURIComponent(name)}`;
export const modelLink = (name, version) => `#/${modelPath(name)}${version ? `/${version}` : ""}`;

export async function everyItem(path) {
  const items = [];
  for (;;) {
    const page = await call("GET", path, { query: { limit: 1000, offset: items.length } });
    items.push(...page.items);
    if (page.items.length < page.limit) return items;
  }
}
