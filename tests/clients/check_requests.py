"""Checks request bodies against the types in the vendors' official SDKs.

It reads a JSON list of {"provider", "api", "beta", "body"} from standard input, and prints a JSON
list with the problem of each request, or null. It opens no connection.

The SDKs do not check a request themselves. Pydantic would check an Iterable only when it is read,
and would let unknown fields and unknown values of an enum pass. So this walks the types itself.
"""

import json
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import import_module
from types import UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from pydantic import BaseModel
from typing_extensions import get_type_hints, is_typeddict

BY_API = {
    "openai-completions": "openai.types.chat.completion_create_params"
    ":CompletionCreateParamsStreaming",
    "openai-responses": "openai.types.responses.response_create_params"
    ":ResponseCreateParamsStreaming",
    "anthropic-messages": "anthropic.types.message_create_params:MessageCreateParamsStreaming",
}
ANTHROPIC_BETA = "anthropic.types.beta.message_create_params:MessageCreateParamsStreaming"
BY_PROVIDER = {
    "groq": "groq.types.chat.completion_create_params:CompletionCreateParams",
    "mistral": "mistralai.client.models:ChatCompletionStreamRequest",
    "openrouter": "openrouter.components:ChatRequest",
}
# Fields that a vendor documents and the SDK lacks. DeepSeek and Gemini tell their users to send
# them through OpenAI's SDK. Anthropic's SDK has dropped the settings that only older models take.
DOCUMENTED = {
    "anthropic": {"temperature", "top_p"},
    "deepseek": {"thinking", "messages.reasoning_content"},
    "gemini": {"messages.tool_calls.extra_content"},
    "xai": {"messages.reasoning_content"},
}


@cache
def fields_of(kind):
    """The type of each field by its name in JSON, and the names that are required."""
    if is_typeddict(kind):
        fields = get_type_hints(kind, include_extras=True)
        return fields, {name for name, it in fields.items() if get_origin(it) is Required}
    kind.model_rebuild()
    fields = {it.alias or name: it for name, it in kind.model_fields.items()}
    required = {name for name, it in fields.items() if it.is_required()}
    return {name: it.annotation for name, it in fields.items()}, required


def problems(value, kind, path, documented):
    """Yields (path, what is wrong) for each way in which a value does not have a type."""
    origin, args = get_origin(kind) or kind, get_args(kind)

    def inside(value, kind, *step):
        return problems(value, kind, (*path, *step), documented)

    if kind in (Any, object):
        return
    if origin in (Annotated, Required, NotRequired):
        yield from inside(value, args[0])
    elif getattr(origin, "__name__", "") in ("Nullable", "OptionalNullable"):
        yield from inside(value, args[0]) if value is not None else ()
    elif hasattr(kind, "__value__"):
        yield from inside(value, kind.__value__)
    elif origin in (Union, UnionType):
        yield from min((list(inside(value, it)) for it in args), key=distance)
    elif origin is Literal:
        if not any(type(value) is type(it) and value == it for it in args):
            yield path, f"{value!r} is not one of {args}"
    elif is_typeddict(origin) or issubclass(origin, BaseModel):
        if not isinstance(value, dict):
            yield path, "is not an object"
            return
        fields, required = fields_of(origin)
        yield from (((*path, name), "is missing") for name in sorted(required - value.keys()))
        for name, inner in value.items():
            general = ".".join(step for step in (*path, name) if isinstance(step, str))
            if name in fields:
                yield from inside(inner, fields[name], name)
            elif getattr(origin, "__extra_items__", None) is object:
                continue
            elif general not in documented:
                yield (*path, name), "is unknown"
    elif issubclass(origin, Mapping) and isinstance(value, dict):
        for name, inner in value.items():
            yield from inside(inner, args[1], name)
    elif args and not issubclass(origin, Mapping) and isinstance(value, list):
        assert issubclass(origin, Iterable), kind
        for index, inner in enumerate(value):
            yield from inside(inner, args[0], index)
    elif type(value) is not origin and (type(value), origin) != (int, float):
        yield path, f"is not of the type {origin.__name__}"


def distance(found):
    """How far a value is from a member of a union. The nearest member explains it best."""
    depth = min((len(path) for path, _ in found), default=0)
    wrong_tag = any(len(path) == depth and path[-1] in ("type", "role") for path, _ in found)
    return bool(found), -depth, wrong_tag, len(found)


def check(provider, api, beta, body):
    place = BY_PROVIDER.get(provider, BY_API[api])
    module, name = (ANTHROPIC_BETA if beta else place).split(":")
    found = problems(body, getattr(import_module(module), name), (), DOCUMENTED.get(provider, ()))
    return "; ".join(f"{'.'.join(map(str, path))} {what}" for path, what in found) or None


print(json.dumps([check(**request) for request in json.load(sys.stdin)]))
