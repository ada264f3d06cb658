"""The vendor's Python API, used as its samples do."""

from contextlib import ExitStack
from typing import Any

from solace.messaging.config.message_acknowledgement_configuration import Outcome
from solace.messaging.config.missing_resources_creation_configuration import (
    MissingResourcesCreationStrategy as Creation,
)
from solace.messaging.config.solace_properties import (
    authentication_properties,
    service_properties,
    transport_layer_properties,
)
from solace.messaging.messaging_service import MessagingService
from solace.messaging.resources.share_name import ShareName
from solace.messaging.resources.topic_subscription import TopicSubscription

from peers import PATIENCE

PATIENCE_MS = PATIENCE * 1000


class Client:
    """A messaging service, and the publishers and receivers that end with it."""

    def __init__(self, url: str, properties: dict[str, Any] | None = None) -> None:
        required = {
            transport_layer_properties.HOST: url,
            service_properties.VPN_NAME: "default",
            authentication_properties.SCHEME_BASIC_USER_NAME: "tester",
            authentication_properties.SCHEME_BASIC_PASSWORD: "",
        }
        builder = MessagingService.builder().from_properties(required | (properties or {}))
        self.service = builder.build()
        self._started = ExitStack()

    def wait_until_ready(self) -> None:
        self.service.connect()
        self._started.callback(self.service.disconnect)

    def close(self) -> None:
        self._started.close()

    def _start(self, built: Any) -> Any:
        built.start()
        self._started.callback(built.terminate, PATIENCE_MS)
        return built

    def publisher(self) -> Any:
        return self._start(self.service.create_direct_message_publisher_builder().build())

    def receiver(self, topic: str, share: str | None = None) -> Any:
        builder = self.service.create_direct_message_receiver_builder()
        builder.with_subscriptions([TopicSubscription.of(topic)])
        return self._start(builder.build(ShareName.of(share) if share else None))

    def requester(self) -> Any:
        builder = self.service.request_reply().create_request_reply_message_publisher_builder()
        return self._start(builder.build())

    def replier(self, topic: str) -> Any:
        builder = self.service.request_reply().create_request_reply_message_receiver_builder()
        return self._start(builder.build(TopicSubscription.of(topic)))

    def persistent_publisher(self) -> Any:
        return self._start(self.service.create_persistent_message_publisher_builder().build())

    def persistent_receiver(self, queue: Any, topic: str) -> Any:
        """It creates its queue if need be, and may settle in every way."""
        builder = self.service.create_persistent_message_receiver_builder()
        builder.with_missing_resources_creation_strategy(Creation.CREATE_ON_START)
        builder.with_required_message_outcome_support(Outcome.FAILED, Outcome.REJECTED)
        builder.with_subscriptions([TopicSubscription.of(topic)])
        return self._start(builder.build(queue))

    def browser(self, queue: Any) -> Any:
        return self._start(self.service.create_message_queue_browser_builder().build(queue))

    def transactional(self, queue: Any) -> tuple[Any, Any, Any]:
        """A transactional service, with a receiver from `queue` and a publisher."""
        service = self.service.create_transactional_service_builder().build().connect()
        self._started.callback(service.disconnect)
        receiver = service.create_transactional_message_receiver_builder().build(queue)
        publisher = service.create_transactional_message_publisher_builder().build()
        return service, receiver.start(), publisher.start()


def receive(receiver: Any) -> Any:
    received = receiver.receive_message(PATIENCE_MS)
    if received is None:
        raise TimeoutError("the vendor's receiver got nothing")
    return received
