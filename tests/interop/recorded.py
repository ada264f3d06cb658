"""Messages with every header, payload kind and value type."""

import json
from pathlib import Path


def recorded_messages():
    """What was set through the vendor's API to make the recordings. Their bytes are not used."""
    lines = (Path(__file__).parents[1] / "data/messages.jsonl").read_text().splitlines()
    for case in map(json.loads, lines):
        message = case["expect"]
        if case["from"] == "broker" or message.get("payload_compressed"):
            continue
        # Subscribers get no queue's messages, and the vendor's client keeps replies to itself.
        if message["destination"].keys() & {"queue", "temp_queue"}:
            message["destination"] = {"topic": "a/b"}
        if case["name"] != "reply":
            yield case["name"], message


MESSAGES = dict(recorded_messages())

#: Bytes that happen to be a valid structured value, which the vendor's getters take for one.
LOOKALIKES = [MESSAGES.pop(name) for name in list(MESSAGES) if "that_look_like" in name]
