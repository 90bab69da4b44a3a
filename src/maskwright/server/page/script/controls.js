// Puts the server's words, which name API fields, in terms of this page's controls.

const LABELS = new Map(Object.entries({ max_tokens: "Max tokens", guided_decoding_backend: "Backend" }));

/** What stands in quotes or in a pointer is the user's own, and stays as it is. */
function inPageTerms(message) {
  const unprefixed = message.replace(/^guided_(json|regex|choice|grammar): /, "");
  return unprefixed.replace(/"[^"]*"|['\/]\w+|\w+/g, (word) => LABELS.get(word) ?? word);
}

/** A change has the words for it, and a function that makes it. */
function setControl(control, label, value) {
  return { words: `Set ${label} to ${value}.`, make: () => (control.value = value) };
}

const setBudget = (tokens) => setControl(ui.budget, "Max tokens", tokens);

function sendFields(json) {
  const { guided_decoding_backend: backend, temperature, ...others } = JSON.parse(json);
  if (Object.keys(others).length) return null;
  return backend ? setControl(ui.backend, "Backend", backend) : setControl(ui.temperature, "Temperature", temperature);
}

const CHANGES = [
  [/^Set max_tokens to (\d+)\.$/, setBudget],
  [/^Send (\{.*\})\.$/s, sendFields],
  [/^Send the prompt as a user message/, () => ({ words: "Turn Raw off.", make: () => (ui.raw.checked = false) })],
  [
    /^Leave the constraint out/,
    () => ({ words: "Choose None, or write a constraint that fits the prompt.", make: () => (kind = "none") }),
  ],
  [
    /^End the last message with(?:: (.*)| "(.*)")$/s,
    (hint, sentence) => ({
      words: `End the prompt with: ${hint ?? sentence}`,
      make: () => (ui.prompt.value += `\n\n${hint ?? sentence}`),
    }),
  ],
  [
    /^Bound the schema's arrays and strings: (.*)\.$/s,
    (schema) => ({ words: `Bound the schema's arrays and strings: ${schema}.`, make: () => (constraints.json = schema) }),
  ],
];

function changeFor(sentence) {
  for (const [pattern, change] of CHANGES) {
    const match = sentence.match(pattern);
    if (match) return change(...match.slice(1));
  }
  return null;
}

/** Splits a fix of the doctor's into its changes and what came of them. A change without a control keeps its words. */
function readFix(fix) {
  const [, first, budget, outcome = ""] = fix.match(/^(.*?)(?: (Set max_tokens to \d+\.))?(?: (Tried.*? it gave .*))?$/s);
  const changes = [first, budget].filter(Boolean).map((words) => changeFor(words) ?? { words });
  return { changes, outcome };
}

/** The changes' words, and a button if the page has a control for each. */
function offer(changes, outcome = "") {
  const words = [...changes.map((change) => change.words), outcome].join(" ").trim();
  if (!changes.every((change) => change.make)) return [words];
  const apply = smallButton("Apply", () => {
    for (const change of changes) change.make();
    formChanged();
    ui.generate.focus();
    apply.remove();
  });
  return [words, " ", apply];
}
