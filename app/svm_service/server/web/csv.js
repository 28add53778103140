// Reading the service's own CSV, which is always well formed.

// Yields lists of rows, so that a file of any length takes little memory.
export async function* rowsOf(blob, delimiter) {
  const mark = `\\u${delimiter.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const cells = new RegExp(`(?:"([^"]*(?:""[^"]*)*)"|([^"${mark}\\n]*))(${mark}|\\n)`, "gy");
  const reader = blob.stream().pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const text = rest + piece.value;
    const rows = [];
    let row = [];
    let used = 0;
    for (const { 0: whole, 1: quoted, 2: bare, 3: end, index } of text.matchAll(cells)) {
      row.push(bare ?? quoted.replaceAll('""', '"'));
      if (end === delimiter) continue;
      rows.push(row);
      row = [];
      used = index + whole.length;
    }
    rest = text.slice(used);
    yield rows;
  }
}
