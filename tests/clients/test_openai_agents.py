import asyncio

import pytest
from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, function_tool, set_tracing_disabled
from clients.parcels import ANSWER, PARCEL, QUESTION, WHEREABOUTS, Parcel
from openai import AsyncOpenAI
from server.harness import call


@pytest.mark.parametrize("model", [OpenAIChatCompletionsModel, OpenAIResponsesModel])
def test_an_agent_calls_its_tool_and_then_gives_its_output(server, model):
    set_tracing_disabled(True)
    tracked = []

    @function_tool
    def track(code: str) -> str:
        tracked.append(code)
        return WHEREABOUTS

    async def run():
        async with AsyncOpenAI() as client:
            agent = Agent(name="Clerk", model=model("first", client), tools=[track], output_type=Parcel)
            return (await Runner.run(agent, QUESTION)).final_output

    server.says(call("track", code="P-123"), after={"reply with only a JSON object": ANSWER})
    assert (asyncio.run(run()), tracked) == (PARCEL, ["P-123"])
