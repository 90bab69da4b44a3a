// Asks the server at OPENAI_BASE_URL in each of the SDK's typed ways, and prints what it got as JSON.
import OpenAI from "openai";
import { zodFunction, zodResponseFormat, zodResponsesFunction, zodTextFormat } from "openai/helpers/zod";
import { z } from "zod";

const [way, question, whereabouts] = process.argv.slice(2);
const client = new OpenAI({ maxRetries: 0 });
const model = "first";
const asked = [{ role: "user", content: question }];
const track = { name: "Track", parameters: z.object({ code: z.string() }) };
const Parcel = z.object({
  code: z.string().regex(/^P-\d{3}$/),
  status: z.enum(["delivered", "delayed"]),
  due: z.iso.date(),
  recipient: z.object({ name: z.string().max(20), phone: z.string().nullable() }).describe("Who gets it"),
  kilos: z.array(z.int()).min(1).max(3),
});

async function chat(messages, tools) {
  const body = { model, messages, tools, response_format: zodResponseFormat(Parcel, "parcel") };
  const { completions } = client.chat;
  return (await (way === "parse" ? completions.parse(body) : completions.stream(body).finalChatCompletion())).choices[0].message;
}

function respond(input, tools) {
  const body = { model, input, tools, text: { format: zodTextFormat(Parcel, "parcel") } };
  return way === "parse" ? client.responses.parse(body) : client.responses.stream(body).finalResponse();
}

async function overChat() {
  const tools = [zodFunction(track)];
  const asking = await chat(asked, tools);
  const [call] = asking.tool_calls;
  const history = [...asked, asking, { role: "tool", tool_call_id: call.id, content: whereabouts }];
  return [call.function.parsed_arguments, (await chat(history, tools)).parsed, (await chat(history)).parsed];
}

async function overResponses() {
  const tools = [zodResponsesFunction(track)];
  const [call] = (await respond(question, tools)).output;
  const history = [...asked, call, { type: "function_call_output", call_id: call.call_id, output: whereabouts }];
  return [call.parsed_arguments, (await respond(history, tools)).output_parsed, (await respond(history)).output_parsed];
}

const outcome = (promise) => promise.catch((error) => error.message);
console.log(JSON.stringify({ chat: await outcome(overChat()), responses: await outcome(overResponses()) }));
