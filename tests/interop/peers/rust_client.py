"""Guaranteed messaging through spinwire's client, which tests/examples/interop_peer drives."""

import json
from collections import defaultdict
from dataclasses import asdict
from functools import partial
from queue import Queue
from threading import Thread
from typing import Any

from peers import PATIENCE, Json, Refused, RolledBack, guaranteed
from peers.guaranteed import Endpoint, Flow, FlowOptions, Message, Publication, Settlement
from peers.spinwire import BUILT, Process

#: spinwire reports the broker's code and text. These must show where the vendor gives a sub-code.
_SUB_CODES = {
    "400 Already Bound": "CANNOT_BIND_TO_QUEUE",
    "400 Document Is Too Large": "MESSAGE_TOO_LARGE",
    "400 Endpoint Property Mismatch": "ENDPOINT_PROPERTY_MISMATCH",
    "does not support selectors": "INVALID_SELECTOR",
    "400 Queue Not Found": "QUEUE_NOT_FOUND",
    "403 Subscription Does Not Match": "SUBSCRIPTION_MATCH_ERROR",
    "400 Unsubscribe not allowed": "UNSUBSCRIBE_NOT_ALLOWED_CLIENTS_BOUND",
    "403 Permission Not Allowed": "PERMISSION_NOT_ALLOWED",
    "503 Max clients exceeded for queue": "MAX_CLIENTS_FOR_QUEUE",
    "503 Spool Over Quota": "SPOOL_OVER_QUOTA",
    "503 Unknown Durable Topic Endpoint": "UNKNOWN_TE_NAME",
    "503 Unknown Queue": "UNKNOWN_QUEUE_NAME",
}


def _refusal(text: str) -> Refused:
    sub_code = next((name for phrase, name in _SUB_CODES.items() if phrase in text), "OTHER")
    kind = RolledBack if text.startswith("the transaction was rolled back") else Refused
    return kind(sub_code, text)


class Client(guaranteed.Client):
    def __init__(self, url: str, username: str = "tester") -> None:
        super().__init__()
        self._flows: defaultdict[int, Flow] = defaultdict(Flow)
        self._answers: Queue[Json] = Queue()
        settings = f"username={username}&reconnect_max_delay=100ms"
        self._process = Process(f"{url}?{settings}", program=BUILT / "examples/interop_peer")
        Thread(target=self._dispatch, daemon=True).start()

    def _dispatch(self) -> None:
        for line in self._process.output:
            match json.loads(line):
                case {"message": message, "flow": flow}:
                    inbox = self.inbox if flow is None else self._flows[flow]
                    inbox.messages.put(Message(**message))
                case {"event": event, "flow": flow}:
                    (self.inbox if flow is None else self._flows[flow]).events.put(event)
                case {"outcome": token, "refusal": refusal}:
                    self._outcomes.put((token, refusal and _refusal(refusal)))
                case {"done": {"flow": flow, "name": name, "state": state}}:
                    # On this thread, which alone adds flows.
                    bound = self._flows[flow]
                    bound.handle, bound.name = flow, name
                    if state == "Active":
                        bound.events.put("active")
                    self._answers.put({"done": bound})
                case answer:
                    self._answers.put(answer)
        self._answers.put({"error": "the peer has ended"})

    def do(self, command: str, **arguments: Any) -> Any:
        line = json.dumps({"do": command, **arguments}, default=asdict)
        print(line, file=self._process.child.stdin, flush=True)
        answer = self._answers.get(timeout=PATIENCE)
        if "error" in answer:
            raise _refusal(answer["error"])
        return answer["done"]

    def _send(self, message: Publication, token: int) -> None:
        self.do("send", message=message, token=token)

    def _bind(self, endpoint: Endpoint, options: FlowOptions) -> Flow:
        flow: Flow = self.do("bind", endpoint=endpoint, options=options)
        return flow

    def wait_until_ready(self) -> None:
        self.subscribe("never/published")

    def close(self) -> None:
        self._process.close()

    def subscribe(self, topic: str) -> None:
        self.do("subscribe", topic=topic)

    def provision(self, endpoint: Endpoint) -> None:
        self.do("provision", endpoint=endpoint)

    def deprovision(self, endpoint: Endpoint) -> None:
        self.do("deprovision", endpoint=endpoint)

    def subscribe_queue(self, queue: str, topic: str) -> None:
        self.do("subscribe_queue", queue=queue, topic=topic)

    def unsubscribe_queue(self, queue: str, topic: str) -> None:
        self.do("unsubscribe_queue", queue=queue, topic=topic)

    def unsubscribe_topic_endpoint(self, name: str) -> None:
        self.do("unsubscribe_topic_endpoint", name=name)

    def start(self, flow: Flow) -> None:
        self.do("start", flow=flow.handle)

    def unbind(self, flow: Flow) -> None:
        self.do("unbind", flow=flow.handle)

    def settle(self, flow: Flow, message: Message, settlement: Settlement = "Accepted") -> None:
        self.do("settle", message=message.handle, settlement=settlement)

    def request(self, replies: Flow, message: Publication) -> Message:
        return Message(**self.do("request", replies=replies.handle, message=message))

    def reply(self, request: Message, text: str) -> None:
        self.do("reply", request=request.handle, text=text)

    def open_transacted(self) -> guaranteed.Transacted:
        return _Transacted(self)


class _Transacted(guaranteed.Transacted):
    def __init__(self, client: Client) -> None:
        self._do = partial(client.do, transaction=client.do("open_transacted"))

    def bind(self, endpoint: Endpoint) -> None:
        self._do("bind", endpoint=endpoint, options=FlowOptions())

    def receive(self) -> Message:
        return Message(**self._do("take"))

    def send(self, message: Publication) -> None:
        self._do("stage", message=message)

    def commit(self) -> None:
        self._do("commit")

    def rollback(self) -> None:
        self._do("rollback")
