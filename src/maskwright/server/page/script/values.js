// The table of a JSON reply's values.

/** Numbers keep their spelling where the browser tells it, since a double would round a large one. */
function parseExactly(text) {
  const exact = (key, value, context) => (typeof value === "number" && context ? JSON.rawJSON(context.source) : value);
  try {
    return JSON.parse(text, exact);
  } catch {
    return undefined;
  }
}

function valueAt(data, pointer) {
  const keys = pointer.split("/").slice(1);
  return keys.reduce((value, key) => value?.[key.replaceAll("~1", "/").replaceAll("~0", "~")], data);
}

function* passageLists(schema) {
  if (typeof schema !== "object" || schema === null) return;
  if (Array.isArray(schema["x-quote-from"])) yield schema["x-quote-from"];
  for (const child of Object.values(schema)) yield* passageLists(child);
}

/** The quote within its passage. A schema may have several lists of passages, so the quote picks its own. */
function sourceOf(quote, { passage, start, end }, schema) {
  const place = `Passage ${passage + 1}, characters ${start} to ${end}`;
  for (const list of passageLists(schema)) {
    const characters = Array.from(list[passage] ?? ""); // offsets count code points
    const span = (from, to) => characters.slice(Math.max(0, from), to).join("");
    if (span(start, end) !== quote) continue;
    const before = (start > 80 ? "…" : "") + span(start - 80, start);
    const after = span(end, end + 80) + (end + 80 < characters.length ? "…" : "");
    return element("p", "source faint", `${place}: `, element("q", "", before, element("mark", "", quote), after));
  }
  return element("p", "source faint", place);
}

function showValues(fields, text, schemaText) {
  const [data, schema] = [text, schemaText].map(parseExactly);
  const rows = Object.entries(data === undefined ? {} : fields).map(([pointer, { probability, overruled, source }]) => {
    const value = valueAt(data, pointer);
    const cell = element("td", "", element("code", "", JSON.stringify(value) ?? ""));
    if (overruled) cell.append(" ", element("span", "badge unsure", "overruled"));
    if (source) cell.append(sourceOf(value, source, schema));
    const bar = Object.assign(element("progress", ""), { value: probability, ariaHidden: true });
    const odds = element("td", "odds", bar, ` ${probability.toFixed(2)}`);
    return element("tr", "", element("th", "", element("div", "", pointer || "(the reply)")), cell, odds);
  });
  ui.values.tBodies[0].replaceChildren(...rows);
  ui.values.hidden = !rows.length;
}
