"""The two sides of the suite: spinwire's command line and client, and Solace's Python and C APIs.

Whole messages pass between them and the tests in the JSON form of `spinwire pub --json`.
"""

from typing import Any

Json = dict[str, Any]

#: Seconds to wait for something that should happen at once.
PATIENCE = 30


class Refused(Exception):
    """A failed call or a rejected message, under the name of the vendor's sub-code for it."""

    def __init__(self, sub_code: str, text: str) -> None:
        super().__init__(f"{sub_code}: {text}")
        self.sub_code = sub_code


class RolledBack(Refused):
    """A commit of which nothing took effect."""
