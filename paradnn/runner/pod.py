"""One model over several hosts, through `jax.distributed`.

Every host runs the same command. The first one's parent leads: it alone chooses variants
and writes. The others pass its calls on to their own workers. After any failure all
workers are replaced, since the survivors may be waiting in a collective.
"""

import json
import math
import os
import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, answer_challenge, deliver_challenge
from typing import Any

from paradnn.errors import InputError, RunError
from paradnn.protocol import Failure, Hello, Progress
from paradnn.runner.agent import Agent
from paradnn.runner.environment import Launch
from paradnn.runner.worker import POLL_SECONDS, Worker

KEY_VARIABLE = "PARADNN_POD_KEY"
HANDSHAKE_SECONDS = 5
JOIN_SECONDS = 300
HEARTBEAT_SECONDS = 2
# A host that hears nothing from the leader, or lags its worker by this long, is given up.
SILENCE_SECONDS = 120


@dataclass(frozen=True)
class Pod:
    """The leader listens at `host` on `port`, and JAX's coordinator on the port after it."""

    host: str
    port: int
    hosts: int
    index: int
    key: bytes

    @classmethod
    def checked(cls, coordinator: str | None, hosts: int | None, index: int | None) -> "Pod | None":
        if coordinator is None and hosts is None and index is None:
            return None
        host, _, port = (coordinator or "").rpartition(":")
        if (
            not (host and port.isdecimal() and 0 < int(port) < 2**16 - 1)
            or hosts is None
            or index is None
        ):
            raise InputError(
                "Several hosts need all of --coordinator HOST:PORT, --hosts and --host-index."
            )
        if not 0 <= index < hosts:
            raise InputError(
                f"--host-index: {index} is not among {hosts} hosts, which count from 0."
            )
        if not os.getenv(KEY_VARIABLE):
            raise InputError(
                f"The hosts run each other's code. Set {KEY_VARIABLE} to one secret on all."
            )
        return cls(host, int(port), hosts, index, os.environ[KEY_VARIABLE].encode())

    def launch(self, launch: Launch) -> Launch:
        system = json.dumps([f"{self.host}:{self.port + 1}", self.hosts, self.index])
        return replace(launch, variables=launch.variables | {"PARADNN_POD": system})


class Leader(Agent):
    """A message to the others is (number, command, ...); an answer is (number, failure, alive)."""

    def __init__(self, pod: Pod, launch: Launch, tick: Callable[[], None]) -> None:
        self.progress = Progress("starting")
        self._worker, self._outer_tick = Worker(pod.launch(launch), self._tick), tick
        self._others = _accept(pod)
        self._number, self._beat = 0, 0.0
        self._awaited: list[Connection] = []
        self._all_alive = False

    def _send(self, *message: object) -> None:
        try:
            for other in self._others:
                other.send((self._number, *message))
        except OSError:
            raise _lost() from None

    def _tick(self) -> None:
        self._outer_tick()
        if time.monotonic() > self._beat:
            self._send("beat")
            self._beat = time.monotonic() + HEARTBEAT_SECONDS
        for other in list(self._awaited):
            try:
                answer = other.recv() if other.poll() else None
            except (EOFError, OSError):
                raise _lost() from None
            if answer and answer[0] == self._number:
                self._awaited.remove(other)
                self._all_alive &= answer[2]
                if answer[1]:
                    raise Failure(answer[1].status, f"on another host: {answer[1].detail}")

    def _together(self, command: tuple[object, ...], own: Callable[[], Any]) -> Any:
        self._number += 1
        self._awaited, self._all_alive = list(self._others), True
        self._send(*command)
        try:
            result = own()
            deadline = time.monotonic() + SILENCE_SECONDS
            while self._awaited:
                if time.monotonic() > deadline:
                    raise Failure("timeout", "another host did not finish")
                time.sleep(POLL_SECONDS / 5)
                self._tick()
        except Failure:
            self.stop()
            raise
        finally:
            self.progress = self._worker.progress
        return result

    def start(self) -> Hello:
        if not (self._all_alive and self._worker.running):
            self.stop()
            try:
                self._together(("start",), self._worker.start)
            except Failure as failure:
                raise RunError(f"The hosts could not form one system: {failure}") from None
        return self._worker.start()

    def call(self, task: str, *arguments: object, seconds: float = math.inf) -> Any:
        self.start()
        own = lambda: self._worker.call(task, *arguments, seconds=seconds)  # noqa: E731
        return self._together(("call", task, arguments), own)

    def free_bytes(self) -> int | None:
        self.start()
        return self._worker.free_bytes()

    def stop(self) -> None:
        self._all_alive = False
        with suppress(RunError):
            self._send("stop")
        self._worker.stop()

    def __exit__(self, kind: object, *rest: object) -> None:  # type: ignore[override]
        for other in self._others:
            with suppress(OSError), other:
                other.send((self._number, "done" if kind is None else "abandoned"))
        self._worker.stop()


def _lost() -> RunError:
    return RunError(
        "Another host has gone. The finished results are kept: run the same command on all again."
    )


def _accept(pod: Pod) -> list[Connection]:
    others: list[Connection] = []
    try:
        with socket.create_server((pod.host, pod.port)) as server:
            server.settimeout(JOIN_SECONDS)
            while len(others) < pod.hosts - 1:
                with server.accept()[0] as caller:
                    others += _admit(caller, pod.key)
    except OSError as error:
        raise RunError(
            f"{pod.host}:{pod.port}: {len(others) + 1} of {pod.hosts} hosts joined ({error}). "
            f"Check the address, and that all run this command with one {KEY_VARIABLE}."
        ) from None
    return others


def _admit(caller: socket.socket, key: bytes) -> list[Connection]:
    """The caller's connection if it knows the key. A port scan may connect and say nothing."""

    def wait_at_most(seconds: int) -> None:
        caller.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", seconds, 0))

    other = Connection(os.dup(caller.fileno()))
    try:
        wait_at_most(HANDSHAKE_SECONDS)
        deliver_challenge(other, key)
        answer_challenge(other, key)
        wait_at_most(0)
    except (AuthenticationError, EOFError, OSError):
        other.close()
        return []
    return [other]


class _Interrupted(Exception):
    """The leader has something new to say."""


class Follower:
    def __init__(self, pod: Pod, launch: Launch) -> None:
        self._leader = _connect(pod)
        self._worker = Worker(pod.launch(launch), self._tick)
        self._message: tuple[Any, ...] | None = None
        # The leader is silent until the last host has joined.
        self._heard = time.monotonic() + JOIN_SECONDS

    def _listen(self, seconds: float) -> None:
        while self._message is None and self._leader.poll(seconds):
            message, self._heard = self._leader.recv(), time.monotonic()
            self._message = None if message[1] == "beat" else message
        if time.monotonic() > self._heard + SILENCE_SECONDS:
            raise _lost()

    def _tick(self) -> None:
        self._listen(0)
        if self._message is not None:
            raise _Interrupted

    def serve(self) -> None:
        """Do as the leader says, until it is done."""
        try:
            with self._leader, self._worker:
                while True:
                    self._listen(1)
                    message, self._message = self._message, None
                    if message and message[1] == "done":
                        return
                    if message:
                        self._obey(*message)
        except (EOFError, OSError):
            raise _lost() from None

    def _obey(
        self, number: int, command: str, task: str = "", arguments: tuple[Any, ...] = ()
    ) -> None:
        if command == "abandoned":
            raise RunError("The first host has stopped. Its output says why.")
        failure = None
        try:
            if command == "stop":
                self._worker.stop()
                return
            self._worker.start() if command == "start" else self._worker.call(task, *arguments)
        except _Interrupted:
            self._worker.stop()
            return
        except Failure as found:
            failure = found
        except RunError as error:
            failure = Failure("error", str(error))
        self._leader.send((number, failure, self._worker.running))


def _connect(pod: Pod) -> Connection:
    deadline = time.monotonic() + JOIN_SECONDS
    while True:
        try:
            return Client((pod.host, pod.port), authkey=pod.key)
        except AuthenticationError:
            raise InputError(
                f"The first host has another {KEY_VARIABLE}. Set the same on all."
            ) from None
        except (OSError, EOFError) as error:
            if time.monotonic() > deadline:
                raise RunError(
                    f"{pod.host}:{pod.port}: no answer ({error}). Start the host of index 0 there."
                ) from None
            time.sleep(0.5)
