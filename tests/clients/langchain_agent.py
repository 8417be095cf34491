"""Runs a LangChain agent with a tool of its own. The model is the tests' forecaster."""

from typing import Any

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI


def weather(city: str) -> str:
    """Looks up the weather."""
    return f"dry in {city}"


settings: Any
for settings in ({}, {"use_responses_api": True}, {"use_previous_response_id": True}):
    model = ChatOpenAI(model="tackroom/main", **settings)
    assert model.invoke("Hi").text == "user: Hi"
    assert "".join(chunk.text for chunk in model.stream("Hi")) == "user: Hi"

    agent = create_agent(model, [weather], system_prompt="Be exact.")
    question: Any = {"messages": [{"role": "user", "content": "Weather in Oslo and Rome"}]}
    messages = agent.invoke(question)["messages"]
    assert [message.type for message in messages] == ["human", "ai", "tool", "tool", "ai"]
    assert messages[-1].text == "dry in Oslo, dry in Rome"
    assert messages[-1].usage_metadata["total_tokens"] == 12

    later = agent.invoke({"messages": [*messages, {"role": "user", "content": "Thanks"}]})
    heard = later["messages"][-1].text
    assert "result: dry in Rome|assistant: dry in Oslo, dry in Rome|user: Thanks" in heard, heard

    streamed = agent.stream(question, stream_mode="messages")
    said = "".join(chunk.text for chunk, source in streamed if source["langgraph_node"] == "model")
    assert said == "Looking.dry in Oslo, dry in Rome", said
