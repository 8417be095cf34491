"""Drives a server that has the script harness with the official client, on its default retries."""

import base64
import json
from typing import Any

import openai

client = openai.OpenAI()


def say(content: Any, **options: Any) -> Any:
    messages: Any = [{"role": "user", "content": content}]
    return client.chat.completions.create(**{"model": "script/any", "messages": messages, **options})


def fails(kind: type[openai.APIError], code: str, steps: list[Any], **options: Any) -> openai.APIError:
    try:
        list(say(json.dumps(steps), **options))
    except kind as error:
        assert error.code == code, error
        return error
    raise AssertionError(f"expected {code}")


assert "tackroom/main" in [model.id for model in client.models.list()]
assert client.models.retrieve("script/any").owned_by == "script"

image = "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\nmade up").decode()
parts = [{"type": "text", "text": "héllo"}, {"type": "image_url", "image_url": {"url": image}}]
whole = say(parts, temperature=0.5)
openai.types.chat.ChatCompletion.model_validate(whole.to_dict())
assert whole.choices[0].message.content == "héllo"

usage = {"event": {"type": "usage", "inputTokens": 5, "outputTokens": 2}}
script = json.dumps([{"text": "one "}, {"text": "two"}, usage])
chunks = list(say(script, stream=True, stream_options={"include_usage": True}))
for chunk in chunks:
    openai.types.chat.ChatCompletionChunk.model_validate(chunk.to_dict())
assert "".join(c.choices[0].delta.content or "" for c in chunks[:-1]) == "one two"
assert chunks[-2].choices[0].finish_reason == "stop" and chunks[-1].usage.total_tokens == 7

with client.chat.completions.stream(model="script/any", messages=[{"role": "user", "content": "hi"}]) as stream:
    assert stream.get_final_completion().choices[0].message.content == "hi"

assert fails(openai.BadRequestError, "unsupported_parameter", [], n=2).param == "n"
fails(openai.NotFoundError, "unknown_provider", [], model="nobody/m")
fails(openai.AuthenticationError, "unauthorized", [], extra_headers={"Authorization": "Bearer wrong"})

# The caller counts the turns: three for the first of these, and one for each of the others.
write = {"tool": "write", "args": {"path": "a", "content": "x"}, "quiet": True}
fails(openai.RateLimitError, "rate_limit", [{"error": "rate_limit"}])
fails(openai.InternalServerError, "overloaded", [write, {"error": "overloaded"}])
fails(openai.APIError, "overloaded", [write, {"error": "overloaded"}], stream=True)
