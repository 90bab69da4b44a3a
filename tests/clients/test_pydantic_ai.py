import asyncio

import pytest
from clients.parcels import ANSWER, FIELDS, PARCEL, QUESTION, WHEREABOUTS, Parcel
from pydantic_ai import Agent, NativeOutput
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from server.harness import call

pytestmark = pytest.mark.parametrize("model", [OpenAIChatModel, OpenAIResponsesModel])


async def run(agent):
    async with agent:
        return (await agent.run(QUESTION)).output


async def stream(agent):
    async with agent, agent.run_stream(QUESTION) as result:
        return await result.get_output()


@pytest.mark.parametrize("ask", [run, stream])
def test_an_agent_calls_its_tool_and_then_gives_its_output(server, model, ask):
    tracked = []

    def track(code: str) -> str:
        tracked.append(code)
        return WHEREABOUTS

    server.says(call("track", code="P-123"), after={WHEREABOUTS: call("final_result", **FIELDS)})
    agent = Agent(model("first"), instructions="Be brief.", tools=[track], output_type=Parcel, retries=0)
    assert (asyncio.run(ask(agent)), tracked) == (PARCEL, ["P-123"])


@pytest.mark.parametrize("ask", [run, stream])
def test_native_output(server, model, ask):
    server.says(ANSWER, chatty=True)
    assert asyncio.run(ask(Agent(model("first"), output_type=NativeOutput(Parcel), retries=0))) == PARCEL
