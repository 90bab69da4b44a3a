// The Diagnosis card.

function evidenceItem({ finding, experiment, backend, outcome, ok, text }) {
  if (!experiment) return element("li", "faint", finding);
  const tone = ok === null ? "" : ok ? "good" : "bad";
  const title = [element("strong", tone, outcome), experiment, element("span", "faint", backend ? ` · ${backend}` : "")];
  const details = [element("p", "", finding), ...(text ? [element("pre", "", text)] : [])];
  return element("li", "", element("details", "", element("summary", "", ...title), ...details));
}

async function diagnose(body, signal) {
  const { verdict, summary, fix, backends, evidence } = await (await call("diagnose", body, signal)).json();
  const [replay] = evidence;
  showPiece(replay);
  ui.legend.append(replay.text ? "The reply that the doctor got, as far as it read." : "The doctor got no reply.");

  const isDoubtful = verdict === "healthy" && evidence.some(({ outcome }) => outcome === "doubtful");
  ui.verdict.textContent = isDoubtful ? "healthy server, doubtful record" : verdict;
  const tone = isDoubtful ? "unsure" : ({ healthy: "good", inconclusive: "unsure" }[verdict] ?? "bad");
  ui.verdict.className = `badge ${tone}`;
  ui.summary.textContent = inPageTerms(summary);
  ui.advice.replaceChildren();
  if (backends.length) ui.advice.append(note("bad", "At fault", backends.join(", ")));
  if (fix) {
    const { changes, outcome } = readFix(fix);
    ui.advice.append(note("good", "Fix", ...offer(changes, outcome)));
  }
  ui.evidence.replaceChildren(...evidence.map(evidenceItem));
  ui.diagnosis.hidden = false;
  ui.diagnosis.scrollIntoView({ block: "nearest" });
}
