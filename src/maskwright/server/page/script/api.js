// The server's API.

// Behind a proxy the page may be /prefix or /prefix/, and the API lies below it either way.
const API = `${location.origin}${location.pathname.replace(/\/?$/, "/")}v1/`;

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
