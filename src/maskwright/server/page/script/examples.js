// Each kind of constraint, with an example that every backend for that kind takes.

const EXAMPLES = {
  json: {
    field: "guided_json",
    help: 'A JSON Schema. Add "x-quote-from": ["a passage"] to a string to make it a quote.',
    prompt: "Maria is 34. She lives in Lisbon, Portugal, with a cat. Describe her as JSON.",
    constraint: `{
  "type": "object",
  "properties": {
    "name": {"type": "string", "maxLength": 40},
    "age": {"type": "integer"},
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
