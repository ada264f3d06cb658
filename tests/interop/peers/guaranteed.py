"""Guaranteed messaging as both sides offer it, so that a scenario is written once for either."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from queue import Queue
from typing import Any, Literal

from peers import PATIENCE, Json, Refused

DeliveryMode = Literal["Direct", "NonPersistent", "Persistent"]
Settlement = Literal["Accepted", "Failed", "Rejected"]


@dataclass(frozen=True)
class Endpoint:
    """A queue, or with a topic, a topic endpoint. A temporary one needs no name."""

    name: str = ""
    topic: str | None = None
    temporary: bool = False
    non_exclusive: bool = False
    others_may: Literal["none", "read", "consume", "delete"] | None = None
    quota_mb: int | None = None
    max_message_size: int | None = None


@dataclass(frozen=True)
class FlowOptions:
    #: The vendor's client must ask for negative outcomes, and then acknowledges differently.
    acks: Literal["automatic", "manual", "any outcome"] = "manual"
    active_indication: bool = False
    browse: bool = False
    no_local: bool = False
    stopped: bool = False
    window: int = 255
    selector: str = ""


@dataclass(frozen=True)
class Publication:
    destination: Json
    text: str
    delivery_mode: DeliveryMode = "Persistent"


@dataclass(frozen=True)
class Message:
    #: What the side that received it knows it by.
    handle: Any
    destination: Json
    text: str
    delivery_mode: DeliveryMode
    redelivered: bool
    delivery_count: int | None
    replication_id: str | None


@dataclass
class Inbox:
    """What has come to a flow, or to a session outside its flows."""

    messages: Queue[Message] = field(default_factory=Queue)
    events: Queue[str] = field(default_factory=Queue)

    def receive(self) -> Message:
        return self.messages.get(timeout=PATIENCE)

    def take(self, number: int) -> list[Message]:
        return [self.receive() for _ in range(number)]

    def wait_for(self, event: str) -> None:
        while self.events.get(timeout=PATIENCE) != event:
            pass


@dataclass
class Flow(Inbox):
    """Its events are `active` and `down`."""

    handle: Any = None
    name: str = ""


class Transacted(ABC):
    """A series of transactions, with at most one flow."""

    @abstractmethod
    def bind(self, endpoint: Endpoint) -> None: ...

    @abstractmethod
    def receive(self) -> Message: ...

    @abstractmethod
    def send(self, message: Publication) -> None: ...

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def rollback(self) -> None: ...


class Client(ABC):
    """A session that reconnects without end. Its events are `reconnected` and `republishing`."""

    def __init__(self) -> None:
        self.inbox = Inbox()
        self._outcomes: Queue[tuple[int, Refused | None]] = Queue()
        self._sent, self._answered = count(1), count(1)

    def send(self, messages: Iterable[Publication]) -> None:
        """Does not wait for outcomes."""
        for message in messages:
            self._send(message, 0 if message.delivery_mode == "Direct" else next(self._sent))

    def outcomes(self, number: int) -> list[str]:
        """Each is `ok` or a sub-code. Every guaranteed message must have one, in order."""
        outcomes = [self._outcomes.get(timeout=PATIENCE) for _ in range(number)]
        assert [token for token, _ in outcomes] == [next(self._answered) for _ in outcomes]
        return [refusal.sub_code if refusal else "ok" for _, refusal in outcomes]

    def publish(self, messages: list[Publication]) -> None:
        """Sends guaranteed messages that must all be acknowledged."""
        self.send(messages)
        assert self.outcomes(len(messages)) == ["ok"] * len(messages)

    def bind(self, endpoint: Endpoint, **options: Any) -> Flow:
        return self._bind(endpoint, FlowOptions(**options))

    @abstractmethod
    def _send(self, message: Publication, token: int) -> None: ...

    @abstractmethod
    def _bind(self, endpoint: Endpoint, options: FlowOptions) -> Flow: ...

    @abstractmethod
    def wait_until_ready(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def subscribe(self, topic: str) -> None: ...

    @abstractmethod
    def provision(self, endpoint: Endpoint) -> None:
        """One that exists with the same settings is not an error."""

    @abstractmethod
    def deprovision(self, endpoint: Endpoint) -> None: ...

    @abstractmethod
    def subscribe_queue(self, queue: str, topic: str) -> None: ...

    @abstractmethod
    def unsubscribe_queue(self, queue: str, topic: str) -> None: ...

    @abstractmethod
    def unsubscribe_topic_endpoint(self, name: str) -> None: ...

    @abstractmethod
    def start(self, flow: Flow) -> None: ...

    @abstractmethod
    def unbind(self, flow: Flow) -> None:
        """Returns once the broker has the flow's settlements and its end."""

    @abstractmethod
    def settle(self, flow: Flow, message: Message, settlement: Settlement = "Accepted") -> None: ...

    @abstractmethod
    def request(self, replies: Flow, message: Publication) -> Message: ...

    @abstractmethod
    def reply(self, request: Message, text: str) -> None: ...

    @abstractmethod
    def open_transacted(self) -> Transacted: ...
