// The Reply card.

function clearReply() {
  for (const part of [ui.reasoning, ui.reply, ui.legend, ui.ending, ui.facts, ui.warnings]) part.replaceChildren();
  ui.values.hidden = ui["copy-reply"].hidden = true;
}

function showFact(name, value) {
  ui.facts.append(element("div", "", element("dt", "", name), element("dd", "", value)));
}

function showPiece({ text, forced, reasoning }) {
  const box = reasoning ? ui.reasoning : ui.reply;
  const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 2;
  if (text) box.append(forced ? element("mark", "", text) : text);
  if (isAtEnd) box.scrollTop = box.scrollHeight;
  ui["copy-reply"].hidden = !ui.reply.firstChild;
}

/** Unmarked text need not be the model's choice: not every backend reports forced text, and a budget narrows it. */
function showLegend({ backend, closed_early }) {
  if (!backend) return;
  if (!ui.reply.querySelector("mark")) {
    ui.legend.append(`The constraint limited every token. ${backend} reported none as forced, so none is marked.`);
    return;
  }
  const limit = closed_early ? "the constraint and, near the end, the token limit" : "the constraint";
  ui.legend.append(element("mark", "", "Marked"), ` text was written by the server. The rest was limited by ${limit}.`);
}

function showCut({ finish_reason, diagnostics }, budget) {
  if (finish_reason !== "length" && !diagnostics.closed_early) return;
  const has = (code) => diagnostics.warnings.some((warning) => warning.code === code);
  const isBudget = budget !== null && !has("max_tokens_reduced");
  const cause = has("repetition") ? "It ran into a loop" : `It reached ${isBudget ? "Max tokens" : "the context's end"}`;
  const [title, effect] = diagnostics.closed_early
    ? ["Closed early", "so the server ended it. It is valid, but values may be short or missing. "]
    : ["Cut off", "so it is incomplete. "];
  const cure = isBudget && !has("repetition") ? offer([setBudget(Math.max(200, 4 * budget))]) : [];
  ui.ending.append(note("bad", title, `${cause}, ${effect}`, ...cure));
}

function showEnding(choice, body) {
  const { finish_reason, diagnostics, fields } = choice;
  showLegend(diagnostics);
  showCut(choice, body.max_tokens);
  if (fields) showValues(fields, ui.reply.textContent, body.guided_json);
  showFact("Finish reason", finish_reason + (diagnostics.closed_early ? " (closed early)" : ""));
  if (diagnostics.backend) showFact("Backend", diagnostics.backend);
  ui.warnings.append(...diagnostics.warnings.map(({ code, message }) => note("unsure", code, inPageTerms(message))));
}

async function generate(body, signal) {
  const streamed = { ...body, stream: true, stream_options: { include_usage: true }, return_token_pieces: true };
  const start = performance.now();
  for await (const { choices, usage } of chunksOf(await call(routeOf(body), streamed, signal))) {
    for (const choice of choices) {
      choice.token_pieces.forEach(showPiece);
      if (choice.finish_reason) showEnding(choice, body);
    }
    if (usage) showFact("Tokens", usage.completion_tokens);
  }
  showFact("Time", `${((performance.now() - start) / 1000).toFixed(2)} s`);
}
