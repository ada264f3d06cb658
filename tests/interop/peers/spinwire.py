"""The `spinwire` command line, run as a user would."""

import json
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from queue import Queue
from threading import Thread
from typing import IO

from peers import PATIENCE, Json

BUILT = Path(__file__).parents[3] / "target/debug"
BINARY = BUILT / "spinwire"


def run(*arguments: str, stdin: str = "") -> str:
    """Runs a command that must succeed, and returns its output."""
    done = subprocess.run(
        [BINARY, *arguments],
        input=stdin,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        timeout=PATIENCE,
        check=True,
    )
    return done.stdout


def publish(url: str, messages: Iterable[Json]) -> None:
    lines = "".join(json.dumps(message) + "\n" for message in messages)
    run("pub", "--url", url, "--json", stdin=lines)


class Lines:
    """A pipe that is always drained, and read with a time limit."""

    def __init__(self, pipe: IO[str] | None) -> None:
        assert pipe is not None
        self._lines: Queue[str | None] = Queue()
        self.all: list[str] = []
        Thread(target=self._drain, args=[pipe], daemon=True).start()

    def _drain(self, pipe: IO[str]) -> None:
        with pipe:
            for line in pipe:
                self.all.append(line)
                self._lines.put(line.removesuffix("\n"))
        self._lines.put(None)

    def __iter__(self) -> Iterator[str]:
        """Every line up to the pipe's end, with no time limit."""
        return iter(self._lines.get, None)

    def next(self) -> str:
        line = self._lines.get(timeout=PATIENCE)
        if line is None:
            raise EOFError("spinwire has ended")
        return line


class Process:
    """A command that keeps running."""

    def __init__(self, *arguments: str, program: Path = BINARY) -> None:
        self.child = subprocess.Popen(
            [program, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        self.output = Lines(self.child.stdout)
        self.log = Lines(self.child.stderr)

    def close(self) -> None:
        self.child.kill()
        self.child.wait()
        assert self.child.stdin is not None
        with suppress(BrokenPipeError):
            self.child.stdin.close()
        # pytest shows this if the test failed.
        print(self.child.args, "".join(self.log.all), sep="\n")


class Broker(Process):
    def __init__(self, *options: str, data_dir: Path | None = None) -> None:
        self._options = (
            *options,
            *(("--data-dir", str(data_dir)) if data_dir else ["--in-memory"]),
        )
        self._launch("127.0.0.1:0")

    def _launch(self, address: str) -> None:
        super().__init__("broker", "--listen", address, *self._options)

    def wait_until_ready(self) -> None:
        self.url = self.output.next().removeprefix("listening on ")

    def restart(self) -> None:
        """Ends it with SIGKILL, and starts it again on the same port."""
        self.close()
        self._launch(self.url.removeprefix("tcp://"))
        self.wait_until_ready()


class Subscriber(Process):
    """`spinwire sub` or `spinwire reply`."""

    def wait_until_ready(self) -> None:
        while self.log.next() != "ready":
            pass

    def receive(self) -> Json:
        message: Json = json.loads(self.output.next())
        return message
