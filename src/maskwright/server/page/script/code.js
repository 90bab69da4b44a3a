// The request as a curl command or a Python program. Neither holds the API key.

const PYTHON_WORDS = { true: "True", false: "False", null: "None" };
const OPENAI_FIELDS = ["model", "messages", "prompt", "max_tokens", "temperature"];

/** Each field's JSON. A schema that parses goes in as it was typed. */
function fieldTexts(body) {
  const given = Object.entries({ model: ui.model.dataset.id ?? "", ...body }).filter(([, value]) => value !== null);
  return given.map(([name, value]) => {
    const isJson = name === "guided_json" && parseExactly(value) !== undefined;
    return [name, isJson ? value.trim() : JSON.stringify(value)];
  });
}

function indented(lines, depth) {
  return lines.join("\n").replace(/^|(?<=\n)/g, " ".repeat(depth));
}

function asCurl(body) {
  const fields = fieldTexts(body).map(([name, json]) => `"${name}": ${json}`);
  return [
    `curl '${(API + routeOf(body)).replaceAll("'", "%27")}' \\`,
    ...(ui.key.value.trim() ? ['  --header "Authorization: Bearer $API_KEY" \\'] : []),
    "  --header 'Content-Type: application/json' --data-binary @- <<'JSON'",
    `{\n${indented([fields.join(",\n")], 2)}\n}\nJSON\n`,
  ].join("\n");
}

/** Strings are spelled anew, since JSON has escapes that Python reads in another way. */
function pythonLiteral(json) {
  const respell = (token) => PYTHON_WORDS[token] ?? JSON.stringify(JSON.parse(token));
  return json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|true|false|null/g, respell);
}

function asPython(body) {
  const fields = fieldTexts(body).map(([name, json]) => [name, pythonLiteral(json)]);
  const own = fields.filter(([name]) => OPENAI_FIELDS.includes(name)).map(([name, value]) => `${name}=${value},`);
  const extra = fields.filter(([name]) => !OPENAI_FIELDS.includes(name)).map(([name, value]) => `"${name}": ${value},`);
  const hasKey = ui.key.value.trim();
  return [
    `${hasKey ? "import os\n\n" : ""}from openai import OpenAI\n`,
    `client = OpenAI(base_url=${JSON.stringify(API)}, api_key=${hasKey ? 'os.environ["API_KEY"]' : '"unused"'})`,
    `reply = client.${routeOf(body).replace("/", ".")}.create(`,
    indented([...own, ...(extra.length ? ["extra_body={", indented(extra, 4), "},"] : [])], 4),
    ")",
    `print(reply.choices[0].${body.messages ? "message.content" : "text"})\n`,
  ].join("\n");
}

function requestCode() {
  return (ui.python.checked ? asPython : asCurl)(requestBody());
}

/** Only Copy gives an image's megabytes. */
function showCode() {
  if (!ui["as-code"].open) return;
  const code = requestCode();
  ui.code.textContent = image ? code.replace(image.url, `${image.url.slice(0, 40)}…`) : code;
}
