"""The two sides of the suite: spinwire's command line, and Solace's Python and C APIs.

Messages pass between them and the tests in the JSON form of `spinwire pub --json`.
"""

from typing import Any

Json = dict[str, Any]

#: Seconds to wait for something that should happen at once.
PATIENCE = 30
