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
from enum import Enum, auto
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, answer_challenge, deliver_challenge, wait
from typing import Any, NamedTuple

from paradnn.errors import InputError, RunError
from paradnn.protocol import Failure, Hello, Result, Task
from paradnn.store.records import Cause
from paradnn.workers.base import Worker
from paradnn.workers.launch import Launch
from paradnn.workers.process import POLL_SECONDS, ProcessWorker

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


class _Action(Enum):
    HEARTBEAT = auto()
    START = auto()
    CALL = auto()
    STOP = auto()
    FINISH = auto()
    ABORT = auto()


class _Command(NamedTuple):
    number: int
    action: _Action
    task: Task[Any] | None = None


class _Reply(NamedTuple):
    """A follower's answer to the START or CALL of that number."""

    number: int
    failure: Failure | None
    worker_is_running: bool


class Leader(Worker):
    """The first host's worker, which has every other host do the same as it does."""

    def __init__(self, pod: Pod, launch: Launch, tick: Callable[[], None]) -> None:
        self._worker, self._outer_tick = ProcessWorker(pod.launch(launch), self._tick), tick
        self._followers = _accept(pod)
        self._number, self._heartbeat_due = 0, 0.0
        self._awaited: list[Any] = []
        self._all_running = False

    def _send(self, action: _Action, task: Task[Any] | None = None) -> None:
        try:
            for follower in self._followers:
                follower.send(_Command(self._number, action, task))
        except OSError:
            raise _lost() from None

    def _tick(self, patience: float = 0) -> None:
        self._outer_tick()
        if time.monotonic() > self._heartbeat_due:
            self._send(_Action.HEARTBEAT)
            self._heartbeat_due = time.monotonic() + HEARTBEAT_SECONDS
        ready: list[Any] = wait(self._awaited, patience)
        for follower in ready:
            try:
                reply: _Reply = follower.recv()
            except (EOFError, OSError):
                raise _lost() from None
            if reply.number == self._number:
                self._awaited.remove(follower)
                self._all_running &= reply.worker_is_running
                if reply.failure:
                    detail = f"on another host: {reply.failure}"
                    raise Failure(reply.failure.cause, detail, reply.failure.step)

    def _on_all_hosts(
        self, action: _Action, task: Task[Result] | None, here: Callable[[], Result]
    ) -> Result:
        self._number += 1
        self._awaited, self._all_running = list(self._followers), True
        self._send(action, task)
        try:
            result = here()
            deadline = time.monotonic() + SILENCE_SECONDS
            while self._awaited:
                if time.monotonic() > deadline:
                    raise Failure(Cause.TIME_LIMIT, "another host did not finish")
                self._tick(POLL_SECONDS)
        except Failure:
            self.stop()
            raise
        return result

    def start(self) -> Hello:
        if not (self._all_running and self._worker.running):
            self.stop()
            try:
                self._on_all_hosts(_Action.START, None, self._worker.start)
            except Failure as failure:
                raise RunError(f"The hosts could not form one system: {failure}") from None
        return self._worker.start()

    def call(self, task: Task[Result], seconds: float = math.inf) -> Result:
        self.start()
        return self._on_all_hosts(_Action.CALL, task, lambda: self._worker.call(task, seconds))

    def stop(self) -> None:
        self._all_running = False
        with suppress(RunError):
            self._send(_Action.STOP)
        self._worker.stop()

    def __exit__(self, error_type: object, *rest: object) -> None:
        action = _Action.FINISH if error_type is None else _Action.ABORT
        for follower in self._followers:
            with suppress(OSError), follower:
                follower.send(_Command(self._number, action))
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
    """The caller's connection if it knows the key.

    `multiprocessing`'s own `Listener` would wait for ever on a port scan that says nothing.
    """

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
    """The leader has sent a new command."""


class Follower:
    def __init__(self, pod: Pod, launch: Launch) -> None:
        self._leader = _connect(pod)
        self._worker = ProcessWorker(pod.launch(launch), self._tick)
        self._next: _Command | None = None
        # The leader is silent until the last host has joined.
        self._last_heard = time.monotonic() + JOIN_SECONDS

    def _listen(self, seconds: float) -> None:
        while self._next is None and self._leader.poll(seconds):
            command, self._last_heard = self._leader.recv(), time.monotonic()
            if command.action != _Action.HEARTBEAT:
                self._next = command
        if time.monotonic() > self._last_heard + SILENCE_SECONDS:
            raise _lost()

    def _tick(self) -> None:
        self._listen(0)
        if self._next is not None:
            raise _Interrupted

    def serve(self) -> None:
        """Do as the leader says, until it has finished."""
        try:
            with self._leader, self._worker:
                while True:
                    self._listen(1)
                    command, self._next = self._next, None
                    if command is None:
                        continue
                    if command.action == _Action.FINISH:
                        return
                    if command.action == _Action.ABORT:
                        raise RunError("The first host has stopped. Its output says why.")
                    if command.action == _Action.STOP:
                        self._worker.stop()
                    else:
                        self._perform(command)
        except (EOFError, OSError):
            raise _lost() from None

    def _perform(self, command: _Command) -> None:
        failure = None
        try:
            self._worker.start()
            if command.task:
                self._worker.call(command.task)
        except _Interrupted:
            self._worker.stop()
            return
        except Failure as found:
            failure = found
        except RunError as error:
            failure = Failure(Cause.ERROR, str(error))
        self._leader.send(_Reply(command.number, failure, self._worker.running))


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
