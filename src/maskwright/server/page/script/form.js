// The request form. What the user typed lasts as long as the tab, except for the API key.

const SETTINGS = ["prompt", "backend", "budget", "temperature"];
const STORE = `maskwright ${API}`;

let kind = "json";
let constraints = Object.fromEntries(Object.entries(EXAMPLES).map(([name, each]) => [name, each.constraint]));
let image = null;

function showForm() {
  ui.request.elements.kind.value = kind;
  for (const radio of ui.request.elements.kind) {
    radio.parentNode.classList.toggle("edited", constraints[radio.value] !== EXAMPLES[radio.value].constraint);
  }
  if (ui.constraint.value !== constraints[kind]) ui.constraint.value = constraints[kind];
  ui.help.textContent = EXAMPLES[kind].help;
  ui.constraint.disabled = ui.backend.disabled = kind === "none";
  ui.example.hidden = ui.prompt.value === EXAMPLES[kind].prompt && constraints[kind] === EXAMPLES[kind].constraint;
  ui.raw.disabled = image !== null;
  ui.attachment.hidden = image === null;
  ui.thumbnail.src = image?.url ?? "data:,";
  ui.thumbnail.alt = ui.filename.textContent = image?.name ?? "";
}

/** Each kind keeps its own constraint. The prompt changes only while the whole form is an example. */
function chooseKind(next) {
  if (ui.example.hidden) ui.prompt.value = EXAMPLES[next].prompt;
  kind = next;
}

function useExample() {
  ui.prompt.value = EXAMPLES[kind].prompt;
  constraints[kind] = EXAMPLES[kind].constraint;
}

function attach(file) {
  const reader = new FileReader();
  reader.onload = () => setImage({ name: file.name, url: reader.result });
  reader.onerror = () => showError(`${file.name} cannot be read: ${reader.error.message}`);
  reader.readAsDataURL(file);
}

function setImage(next) {
  image = next;
  ui.raw.checked &&= !image;
  ui.image.value = "";
  store(`${STORE} image`, image);
  formChanged();
}

/** Storage may be turned off, or too small for an image. The page then only forgets on a reload. */
function store(key, value) {
  try {
    sessionStorage.removeItem(key);
    sessionStorage.setItem(key, JSON.stringify(value));
  } catch {}
}

function stored(key) {
  try {
    return JSON.parse(sessionStorage.getItem(key));
  } catch {
    return null;
  }
}

function saveForm() {
  const settings = Object.fromEntries(SETTINGS.map((name) => [name, ui[name].value]));
  store(STORE, { kind, constraints, raw: ui.raw.checked, ...settings });
}

function restoreForm() {
  const saved = stored(STORE);
  if (!saved) return useExample();
  ({ kind, constraints } = saved);
  ui.raw.checked = saved.raw;
  for (const name of SETTINGS) ui[name].value = saved[name];
  ui.backend.value ||= ui.backend.dataset.default;
  image = ui.image.disabled ? null : stored(`${STORE} image`);
}

function requestBody() {
  const number = (input) => (input.value === "" ? null : input.valueAsNumber);
  const text = ui.prompt.value;
  const content = image ? [{ type: "image_url", image_url: { url: image.url } }, { type: "text", text }] : text;
  const body = ui.raw.checked ? { prompt: text } : { messages: [{ role: "user", content }] };
  Object.assign(body, { max_tokens: number(ui.budget), temperature: number(ui.temperature) });
  if (kind === "none") return body;
  // A schema travels as text: JSON.parse would reorder numeric keys and round large integers.
  const constraint = constraints[kind];
  body[EXAMPLES[kind].field] = kind === "choice" ? constraint.split("\n").filter((line) => line.trim()) : constraint;
  body.guided_decoding_backend = ui.backend.value;
  return kind === "json" ? { ...body, guided_options: { fields: true } } : body;
}

function routeOf(body) {
  return body.messages ? "chat/completions" : "completions";
}
