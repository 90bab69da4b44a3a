const EXAMPLES = {
  json: {
    field: "guided_json",
    help: "A JSON Schema.",
    prompt: "Maria is 34. She lives in Lisbon, Portugal, with a cat. Describe her as JSON.",
    constraint: `{
  "type": "object",
  "properties": {
    "name": {"type": "string", "maxLength": 40},
    "age": {"type": "integer", "minimum": 0, "maximum": 130},
    "city": {"type": "string", "maxLength": 40},
    "country": {"type": "string", "maxLength": 40},
    "pet": {"enum": ["cat", "dog", "none"]}
  },
  "required": ["name", "age", "city", "country", "pet"]
}`,
  },
  regex: {
    field: "guided_regex",
    help: "A regular expression that the whole reply must match.",
    prompt: "In what year did people first land on the Moon, and on which mission?",
    constraint: String.raw`In \d{4}, on Apollo \d{1,2}\.`,
  },
  choice: {
    field: "guided_choice",
    help: "One option on each line.",
    prompt: "Which planet is known as the Red Planet?",
    constraint: "Venus\nMars\nJupiter",
  },
  grammar: {
    field: "guided_grammar",
    help: "A grammar in GBNF or Lark.",
    prompt: "Write SQL for the names of the users who are older than 30.",
    constraint: `root   ::= "SELECT " column " FROM users WHERE " test ";"
test   ::= column (" < " | " = " | " > ") [0-9]{1,3}
column ::= "name" | "age" | "city"`,
  },
  none: { help: "The reply is free text.", prompt: "Why is the sky blue?", constraint: "" },
};

// Behind a proxy the page may be /prefix or /prefix/, and the API lies below it either way.
const API = `${location.origin}${location.pathname.replace(/\/?$/, "/")}v1/`;

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((node) => [node.id, node]));
const drafts = structuredClone(EXAMPLES);
let kind = "json";
let running = null;

/** Strings among the children become text nodes, never markup. */
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function note(tone, title, text) {
  return element("p", `note ${tone}`, element("strong", "", `${title}: `), text);
}

// The request

function showDraft() {
  ui.prompt.value = drafts[kind].prompt;
  ui.constraint.value = drafts[kind].constraint;
  ui.help.textContent = drafts[kind].help;
  ui.constraint.disabled = ui.backend.disabled = kind === "none";
}

/** Each kind keeps its own constraint. A prompt that the user wrote goes along. */
function chooseKind(next) {
  const isOwnPrompt = ui.prompt.value !== EXAMPLES[kind].prompt;
  drafts[kind].constraint = ui.constraint.value;
  drafts[next].prompt = isOwnPrompt ? ui.prompt.value : EXAMPLES[next].prompt;
  kind = next;
  showDraft();
}

function requestBody() {
  const number = (input) => (input.value === "" ? null : input.valueAsNumber);
  const prompt = ui.prompt.value;
  const body = ui.raw.checked ? { prompt } : { messages: [{ role: "user", content: prompt }] };
  if (kind !== "none") {
    // A schema travels as text: JSON.parse would reorder numeric keys and round large integers.
    const text = ui.constraint.value;
    body[EXAMPLES[kind].field] = kind === "choice" ? text.split("\n").filter((line) => line.trim()) : text;
    body.guided_decoding_backend = ui.backend.value;
  }
  return { ...body, max_tokens: number(ui.budget), temperature: number(ui.temperature) };
}

// The API

async function call(route, body, signal) {
  const key = ui.key.value.trim();
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const request = { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal };
  const response = await fetch(API + route, request).catch((error) => {
    throw new Error(`The request did not reach the server: ${error.message}`);
  });
  if (response.ok) return response;
  if (response.status === 401) throw new Error("The server needs a valid API key: enter it above.");
  const refusal = await response.json().catch(() => null);
  throw new Error(refusal?.error?.message ?? `The server answered with the status ${response.status}.`);
}

async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read; !(read = await reader.read()).done; ) {
    const events = (unfinished + read.value).split("\n\n");
    unfinished = events.pop();
    for (const data of events.map((event) => event.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The connection closed before the reply ended.");
}

async function showModel() {
  try {
    ui.model.textContent = (await (await call("models")).json()).data[0].id;
  } catch (error) {
    ui.model.textContent = error.message;
  }
}

// The reply

function showFact(name, value) {
  ui.facts.append(element("div", "", element("dt", "", name), element("dd", "", value)));
}

function showPiece({ text, forced, reasoning }) {
  const box = reasoning ? ui.reasoning : ui.reply;
  const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 2;
  if (text) box.append(forced ? element("mark", "", text) : text);
  if (isAtEnd) box.scrollTop = box.scrollHeight;
}

function showEnding({ finish_reason, diagnostics }) {
  showFact("Finish reason", finish_reason + (diagnostics.closed_early ? " (closed early)" : ""));
  if (diagnostics.backend) showFact("Backend", diagnostics.backend);
  ui.warnings.append(...diagnostics.warnings.map(({ code, message }) => note("unsure", code, message)));
}

async function generate(signal) {
  for (const part of [ui.reasoning, ui.reply, ui.facts, ui.warnings]) part.replaceChildren();
  const body = { ...requestBody(), stream: true, stream_options: { include_usage: true }, return_token_pieces: true };
  const start = performance.now();
  const response = await call(body.messages ? "chat/completions" : "completions", body, signal);
  for await (const { choices, usage } of chunksOf(response)) {
    for (const choice of choices) {
      choice.token_pieces.forEach(showPiece);
      if (choice.finish_reason) showEnding(choice);
    }
    if (usage) showFact("Tokens", usage.completion_tokens);
  }
  showFact("Time", `${((performance.now() - start) / 1000).toFixed(2)} s`);
}

// The diagnosis

function evidenceItem({ finding, experiment, backend, outcome, ok, text }) {
  if (!experiment) return element("li", "faint", finding);
  const tone = ok === null ? "" : ok ? "good" : "bad";
  const title = [element("strong", tone, outcome), experiment, element("span", "faint", backend ? ` · ${backend}` : "")];
  const details = [element("p", "", finding), ...(text ? [element("pre", "", text)] : [])];
  return element("li", "", element("details", "", element("summary", "", ...title), ...details));
}

async function diagnose(signal) {
  const { verdict, summary, fix, backends, evidence } = await (await call("diagnose", requestBody(), signal)).json();
  ui.verdict.textContent = verdict;
  ui.verdict.className = { healthy: "good", inconclusive: "unsure" }[verdict] ?? "bad";
  ui.summary.textContent = summary;
  ui.advice.replaceChildren();
  if (backends.length) ui.advice.append(note("bad", "At fault", backends.join(", ")));
  if (fix) ui.advice.append(note("good", "Fix", fix));
  ui.evidence.replaceChildren(...evidence.map(evidenceItem));
  ui.diagnosis.hidden = false;
  ui.diagnosis.scrollIntoView({ block: "nearest" });
}

// The controls

function showBusy(isBusy) {
  ui.generate.disabled = ui.diagnose.disabled = isBusy;
  ui.stop.disabled = !isBusy;
}

async function run(action, button, status) {
  if (running) return;
  running = new AbortController();
  const hadFocus = document.activeElement === button;
  ui.error.hidden = ui.diagnosis.hidden = true;
  ui.status.textContent = status;
  showBusy(true);
  if (hadFocus) ui.stop.focus(); // a disabled button would drop the keyboard's place
  try {
    await action(running.signal);
    ui.status.textContent = "Done.";
  } catch (error) {
    ui.status.textContent = running.signal.aborted ? "Stopped." : "Failed.";
    ui.error.textContent = error.message;
    ui.error.hidden = running.signal.aborted;
  }
  const isOnStop = document.activeElement === ui.stop;
  running = null;
  showBusy(false);
  if (isOnStop) button.focus();
}

ui.request.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.submitter === ui.diagnose) run(diagnose, ui.diagnose, "Running experiments…");
  else run(generate, ui.generate, "Generating…");
});
ui.request.addEventListener("change", ({ target }) => target.name === "kind" && chooseKind(target.value));
ui.stop.addEventListener("click", () => running?.abort());
ui.key.addEventListener("change", showModel);
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") running?.abort();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) ui.request.requestSubmit();
});

showDraft();
showModel();
