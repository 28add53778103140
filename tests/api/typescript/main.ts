// A program on a generated client. It must compile with no cast but the one that a file always needs.

import createClient from "openapi-fetch";
import type { paths } from "./schema.js";

declare const process: { argv: string[] };
const [baseUrl, model] = process.argv.slice(2);
const client = createClient<paths>({ baseUrl });
const asFile = (content: BlobPart) => new Blob([content]) as unknown as string;

function asForm(body: object | string) {
  const form = new FormData();
  for (const [name, value] of Object.entries(body)) form.append(name, value);
  return form;
}

const file = asFile("size,shop,kind\n" + "1,north,small\n2,south,small\n8,north,large\n9,south,large\n".repeat(5));
const body = { file, model, target: "kind" };
const job = await client.POST("/train", { params: { query: { wait: 120 } }, body, bodySerializer: asForm });
const params = { query: { model } };
const row = await client.POST("/predict", { params, body: { size: 9, shop: "north" } });
const batch = await client.POST("/predict", { params, body: { instances: [{ size: 1, shop: "south" }, [8, "north"]] } });
const path = { name: model };
const moved = await client.POST("/models/{name}/threshold", { params: { path }, body: { threshold: 0.4 } });
const feedback = await client.POST("/models/{name}/feedback", {
  params: { path },
  body: { items: [{ id: 1, label: "small" }] },
});
const exported = await client.GET("/models/{name}/export", {
  params: { path, query: { format: "model" } },
  parseAs: "blob",
});
const imported = await client.POST("/models/{name}/import", {
  params: { path },
  body: { file: asFile(exported.data!) },
  bodySerializer: asForm,
});
const replies = [job, row, batch, moved, feedback, imported];
console.log(JSON.stringify(replies.map(({ data, error }) => data ?? error)));
