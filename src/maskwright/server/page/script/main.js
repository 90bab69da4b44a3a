// Runs, and the events that start them.

let running = null;
let shownRequest = null;

function formChanged() {
  showForm();
  saveForm();
  showCode();
  ui.stale.hidden = shownRequest === null || shownRequest === JSON.stringify(requestBody());
}

function showError(message) {
  ui.error.textContent = inPageTerms(message);
  ui.error.hidden = false;
  ui.error.scrollIntoView({ block: "nearest" });
}

/** A busy button keeps the focus. If Stop took it, a second Enter would stop the run. */
function showBusy(isBusy) {
  ui.generate.ariaDisabled = ui.diagnose.ariaDisabled = isBusy;
  if (!isBusy && document.activeElement === ui.stop) ui.generate.focus({ preventScroll: true });
  ui.stop.disabled = !isBusy;
}

async function run(action, status) {
  if (running) return;
  running = new AbortController();
  const body = requestBody();
  shownRequest = JSON.stringify(body);
  ui.error.hidden = ui.diagnosis.hidden = ui.stale.hidden = true;
  clearReply();
  ui.status.textContent = status;
  showBusy(true);
  ui.reply.scrollIntoView({ block: "nearest" });
  try {
    await action(body, running.signal);
    ui.status.textContent = "Done.";
  } catch (error) {
    ui.status.textContent = running.signal.aborted ? "Stopped." : "Failed.";
    if (!running.signal.aborted) showError(error.message);
    if (ui.reply.firstChild) ui.ending.append(note("bad", "Incomplete", "The run ended before the reply did."));
  }
  running = null;
  showBusy(false);
}

async function showModel() {
  try {
    ui.model.textContent = ui.model.dataset.id = (await (await call("models")).json()).data[0].id;
  } catch (error) {
    ui.model.textContent = error.message;
  }
  showCode();
}

ui.request.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.submitter === ui.diagnose) run(diagnose, "Running experiments…");
  else run(generate, "Generating…");
});
ui.request.addEventListener("input", ({ target }) => {
  if (target.name === "kind") chooseKind(target.value);
  if (target === ui.constraint) constraints[kind] = target.value;
  if (target === ui.image && target.files.length) attach(target.files[0]);
  formChanged();
});
ui.example.addEventListener("click", () => {
  if (!confirm("Replace the prompt and this constraint with the example?")) return;
  useExample();
  formChanged();
});
ui.detach.addEventListener("click", () => setImage(null));
ui.stop.addEventListener("click", () => running?.abort());
ui.key.addEventListener("change", showModel);
ui["as-code"].addEventListener("toggle", showCode);
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") running?.abort();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) ui.request.requestSubmit();
});
copyWith(ui["copy-reply"], () => ui.reply.textContent);
copyWith(ui["copy-code"], requestCode);

restoreForm();
showForm();
showModel();
