"""Uses tools and the Responses API through the official client. The model is the tests' forecaster."""

import json
from typing import Any

import openai
import pydantic
from openai.types.chat import ChatCompletion
from openai.types.responses import Response, ResponseStreamEvent

client = openai.OpenAI()
MODEL = "tackroom/main"
PROMPT = "Weather in Oslo and Rome"
EVENT: Any = pydantic.TypeAdapter(ResponseStreamEvent)


class Place(pydantic.BaseModel):
    city: str


def look_up(arguments: str) -> str:
    return f"dry in {json.loads(arguments)['city']}"


chat_tool: Any = openai.pydantic_function_tool(Place, name="weather")
tools: Any = [{"type": "function", **chat_tool["function"]}]


def complete(**request: Any) -> Any:
    completion = client.chat.completions.create(**request)
    return ChatCompletion.model_validate(completion.to_dict())


def complete_in_chunks(**request: Any) -> Any:
    with client.chat.completions.stream(**request) as stream:
        return stream.get_final_completion()


for send in (complete, complete_in_chunks):
    messages: list[Any] = [{"role": "user", "content": PROMPT}]
    message = send(model=MODEL, messages=messages, tools=[chat_tool]).choices[0].message
    messages.append(message)
    for call in message.tool_calls:
        result = look_up(call.function.arguments)
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    answer = send(model=MODEL, messages=messages, tools=[chat_tool]).choices[0]
    assert (answer.message.content, answer.finish_reason) == ("dry in Oslo, dry in Rome", "stop")


def respond(**request: Any) -> Any:
    return Response.model_validate(client.responses.create(**request).to_dict())


def respond_in_events(**request: Any) -> Any:
    with client.responses.stream(**request) as stream:
        return stream.get_final_response()


for send in (respond, respond_in_events):
    first = send(model=MODEL, input=PROMPT, tools=tools)
    assert (first.output_text, first.usage.total_tokens) == ("Looking.", 12)
    results = [
        {"type": "function_call_output", "call_id": it.call_id, "output": look_up(it.arguments)}
        for it in first.output
        if it.type == "function_call"
    ]
    second = send(model=MODEL, input=results, tools=tools, previous_response_id=first.id)
    assert second.output_text == "dry in Oslo, dry in Rome"
    assert client.responses.retrieve(second.id).output_text == second.output_text
    third = send(model=MODEL, input="Thanks", previous_response_id=second.id)
    assert third.output_text.endswith("assistant: dry in Oslo, dry in Rome|user: Thanks")

# Every event fits the client's own types, and the output can be sent back as it came.
history: list[Any] = [{"role": "user", "content": "Weather in Bern"}]
stream = client.responses.create(model=MODEL, input=history, tools=tools, stream=True, store=False)
output = [EVENT.validate_python(event.to_dict()) for event in stream][-1].response.output
assert [item.type for item in output] == ["reasoning", "message", "function_call"]
history += [*output, {"type": "function_call_output", "call_id": output[2].call_id, "output": "wet"}]
assert respond(model=MODEL, input=history, tools=tools, store=False).output_text == "wet"

key = {"Idempotency-Key": "once"}
assert len({respond(model=MODEL, input="Hi", extra_headers=key).id for _ in range(2)}) == 1

try:
    respond(model=MODEL, input="Hi", previous_response_id="resp_gone")
    raise AssertionError("an unknown response was accepted")
except openai.BadRequestError as error:
    assert (error.code, error.param) == ("previous_response_not_found", "previous_response_id")
