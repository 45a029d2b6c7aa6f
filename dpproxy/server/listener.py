"""The proxy as a whole: it accepts clients, holds them to the limits, and shuts down in order."""

import asyncio
import errno
import gc
import ipaddress
import logging
import secrets
import sys
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from dpproxy.engine.answer import Engine
from dpproxy.engine.generation import Generation
from dpproxy.engine.views.editor import ViewEditor
from dpproxy.engine.views.store import ViewStore
from dpproxy.errors import SqlError, State, UsageError
from dpproxy.ir.catalog import Catalog
from dpproxy.logs import log
from dpproxy.mirror.link import MirrorLostError
from dpproxy.mirror.manager import Mirror
from dpproxy.policy.file import Address, Limits, Policy, Tls
from dpproxy.policy.names import written_name
from dpproxy.privacy.accounting.bounds import remove_old_bounds
from dpproxy.privacy.accounting.budgets import Role
from dpproxy.privacy.accounting.ledger import open_ledger
from dpproxy.privacy.accounting.releases import remove_expired
from dpproxy.privacy.mechanisms.noise import Noise
from dpproxy.server.answering import Answerer
from dpproxy.server.bugs import log_bug
from dpproxy.server.certificates import Certificate, load_certificate
from dpproxy.server.login import authenticate, read_startup
from dpproxy.server.metrics import Health, Metrics
from dpproxy.server.options import asked_settings, budget_defaults, mirror_options
from dpproxy.server.relay import Relay
from dpproxy.server.reloading import Reloader, log_remarks, make_room_to_plan
from dpproxy.server.session import Session
from dpproxy.wire import messages
from dpproxy.wire.messages import Message
from dpproxy.wire.stream import Inbox, WatchedReader

_SWEEP_SECONDS, _LINGER_SECONDS, _HEALTH_SECONDS = 60, 10, 10
_WATCH_SECONDS, _WATCH_SHARE = 5, 0.02
_SHUTTING_DOWN = SqlError(State.SHUTDOWN, "the proxy is shutting down", "Connect again later.")


@dataclass(frozen=True)
class Reloads:
    """The policy file is read again each time that `asked` is set."""

    path: Path
    asked: asyncio.Event = field(default_factory=asyncio.Event)


@asynccontextmanager
async def running(
    policy: Policy, catalog: Catalog, new_noise: Callable[[], Noise] = Noise, reloads: Reloads | None = None
) -> AsyncIterator[Address]:
    """Serve until the block ends, then let running statements finish. Gives the address that is listened on."""
    make_room_to_plan(policy)
    threading.stack_size(64 * 2**20)
    # While a thread plans, the event loop waits this long for the interpreter after each read or write.
    sys.setswitchinterval(0.0005)
    # Planning makes thousands of short-lived objects, and the default would look for cycles after each 700.
    gc.set_threshold(20_000)
    tls = load_certificate(policy.server.tls) if policy.server.tls else None
    if reloads:
        log_remarks(policy, catalog, tls)
    async with open_ledger(policy.server.ledger):
        pass
    async with AsyncExitStack() as stack:
        mirror = Mirror(policy, catalog)
        stack.push_async_callback(mirror.stop)
        await mirror.start()
        proxy = _Proxy(mirror, Engine(Generation(policy, catalog, mirror.kinds), mirror, new_noise), tls)
        stack.push_async_callback(proxy.engine.close)
        stack.push_async_callback(proxy.views.close)
        await proxy.views.store.try_to_follow()
        stack.push_async_callback(proxy.drain)
        stack.callback(asyncio.create_task(proxy.sweep()).cancel)
        stack.callback(asyncio.create_task(proxy.watch_definitions()).cancel)
        if reloads:
            stack.callback(asyncio.create_task(proxy.reload_when_asked(reloads)).cancel)
        if policy.server.metrics:
            with _binding(policy.server.metrics, "metrics"):
                stack.callback((await proxy.metrics.serve(policy.server.metrics, proxy.health)).close)
        with _binding(policy.server.listen, "clients"):
            server = await asyncio.get_running_loop().create_server(proxy.protocol, *policy.server.listen, backlog=1024)
        stack.callback(server.close)
        addresses = [Address(*each.getsockname()[:2]) for each in server.sockets]
        warn_if_in_the_clear(addresses, policy.server.tls)
        log("listening", host=addresses[0].host, port=addresses[0].port, database=catalog.database, tls=bool(tls))
        yield addresses[0]


@contextmanager
def _binding(address: Address, purpose: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "another program has it" if error.errno == errno.EADDRINUSE else error.strerror or error
        place = f"port {address.port} of {address.host}"
        raise UsageError(f"Cannot listen for {purpose} on {place}: {cause}. Choose another address or port.") from None


def warn_if_in_the_clear(addresses: Iterable[Address], tls: Tls | None) -> None:
    if not tls and not all(ipaddress.ip_address(each.host).is_loopback for each in addresses):
        log("listening beyond loopback without TLS: statements and answers travel in the clear", logging.WARNING)


class _Proxy:
    def __init__(self, mirror: Mirror, engine: Engine, certificate: Certificate | None) -> None:
        self.mirror, self.engine, self.reloader = mirror, engine, Reloader(engine.generations, certificate)
        self.metrics = Metrics()
        self.metrics.closed_tables.set_function(lambda: len(engine.generation.catalog.closed))
        self.views = ViewEditor(ViewStore(engine, mirror))
        self.connections: dict[asyncio.Task[None], Session | None] = {}
        self.by_key: dict[bytes, Session] = {}
        self.by_role: Counter[str] = Counter()
        self.draining = False

    @property
    def limits(self) -> Limits:
        return self.engine.generation.policy.limits

    def protocol(self) -> asyncio.StreamReaderProtocol:
        reader = WatchedReader()
        return asyncio.StreamReaderProtocol(reader, lambda _, writer: self.accept(reader, writer))

    async def accept(self, reader: WatchedReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.current_task()
        assert task
        self.connections[task] = None
        last_word = None
        try:
            # Clients that have not logged in get room of their own, so that cancel requests work at the limit.
            if len(self.connections) > 3 * self.limits.connections + 10:
                raise _too_many("the proxy")
            await self._serve(reader, writer, task)
        except SqlError as error:
            last_word = error
        except MirrorLostError as lost:
            last_word = lost.error
        except asyncio.CancelledError:
            last_word = _SHUTTING_DOWN
        except (OSError, EOFError):
            pass
        except Exception as error:
            log_bug(error)
        finally:
            del self.connections[task]
        if last_word and not writer.is_closing():
            writer.write(messages.report("FATAL", last_word).encode())
        writer.close()
        # Closing waits for the client to read what is left, which it may never do.
        asyncio.get_running_loop().call_later(_LINGER_SECONDS, writer.transport.abort)

    async def _serve(self, reader: WatchedReader, writer: asyncio.StreamWriter, task: asyncio.Task[None]) -> None:
        inbox, certificate = Inbox(reader), self.reloader.certificate
        async with asyncio.timeout(self.limits.login_time):
            given = await read_startup(inbox, writer, certificate.context if certificate else None)
            if isinstance(given, bytes):
                if target := self.by_key.get(given):
                    await target.cancel()
                return
            try:
                role = await self._admit(inbox, writer, given, certificate)
            except SqlError as error:
                self.metrics.logins.labels("failed").inc()
                log("login failed", logging.WARNING, peer=writer.get_extra_info("peername"), sqlstate=error.state)
                raise
        self.metrics.logins.labels("succeeded").inc()
        async with AsyncExitStack() as stack:
            self.by_role[role.name] += 1
            stack.callback(self.by_role.subtract, [role.name])
            stack.enter_context(self.metrics.sessions.track_inprogress())
            asked = asked_settings(given)
            link = await self.mirror.connect(role.name, {"options": mirror_options(role, asked)})
            relay = Relay(writer, link, self.limits)
            stack.push_async_callback(relay.close)
            unchosen = {name: value for name, value in budget_defaults(role).items() if name not in asked}
            answerer = Answerer(role.name, unchosen, relay, self.engine, self.views, self.metrics)
            reader.on_end = answerer.abandon
            key = link.key[:4] + secrets.token_bytes(4)
            session = Session(inbox, relay, answerer, self.limits)
            self.connections[task] = self.by_key[key] = session
            stack.callback(self.by_key.pop, key)
            for message in (*link.greeting, Message(b"K", key), Message(b"Z", messages.IDLE)):
                relay.write(message)
            await relay.flush()
            while await session.serve_one():
                if self.draining and session.is_idle:
                    raise _SHUTTING_DOWN

    async def _admit(
        self, inbox: Inbox, writer: asyncio.StreamWriter, given: dict[str, str], certificate: Certificate | None
    ) -> Role:
        is_encrypted, database = bool(writer.get_extra_info("ssl_object")), self.engine.generation.catalog.database
        if certificate and certificate.tls.require and not is_encrypted:
            raise SqlError(State.NOT_AUTHORIZED, "this proxy requires TLS", "Connect with sslmode=require or stricter.")
        binding = certificate.binding if certificate and is_encrypted else None
        role = await authenticate(inbox, writer, self.engine, given.get("user", ""), binding)
        if (wanted := given.get("database") or role.name) != database:
            raise SqlError(State.NO_DATABASE, f'database "{wanted}" does not exist', f'Connect to "{database}".')
        if self.by_role.total() >= self.limits.connections:
            raise _too_many("the proxy")
        if self.by_role[role.name] >= self.limits.connections_per_role:
            raise _too_many("this role")
        return role

    async def drain(self) -> None:
        self.draining = True
        for task, session in self.connections.items():
            if session is None or session.is_idle:
                task.cancel()
        if self.connections:
            await asyncio.wait(self.connections, timeout=self.limits.drain_time)
        for task in self.connections:
            task.cancel()
        if self.connections:
            await asyncio.wait(self.connections, timeout=self.limits.drain_time)

    async def sweep(self) -> None:
        while True:
            with suppress(SqlError):
                async with self.engine.ledger() as connection:
                    await remove_expired(connection, self.engine.generation.rules.reuse_for)
                    await remove_old_bounds(connection)
                    await self.engine.services.watermark.check(connection)
            await asyncio.sleep(_SWEEP_SECONDS)

    async def watch_definitions(self) -> None:
        """A statement notices a change for itself, but the catalog that tools browse must follow too."""
        pause = float(_WATCH_SECONDS)
        while True:
            await asyncio.sleep(pause)
            start = time.monotonic()
            with _surviving():
                await self.engine.generations.catch_up()
            # With thousands of tables a look takes a while, so there are fewer.
            pause = min(max((time.monotonic() - start) / _WATCH_SHARE, _WATCH_SECONDS), _SWEEP_SECONDS)

    async def reload_when_asked(self, reloads: Reloads) -> None:
        while True:
            await reloads.asked.wait()
            reloads.asked.clear()
            with _surviving():
                await self.reloader.reload(reloads.path)

    async def health(self) -> Health:
        async def ledger() -> None:
            async with self.engine.ledger() as connection:
                await self.engine.services.watermark.check(connection)

        async def upstream() -> None:
            if await self.engine.generations.is_behind():
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.engine.generations.follow(), _HEALTH_SECONDS / 2)

        checks = {"ledger": ledger(), "upstream": upstream(), "mirror": self.mirror.repair()}
        outcomes = await asyncio.gather(
            *(asyncio.wait_for(asyncio.shield(c), _HEALTH_SECONDS) for c in checks.values()), return_exceptions=True
        )
        down = [name for name, outcome in zip(checks, outcomes, strict=True) if outcome is not None]
        return Health(down, sorted(map(written_name, self.engine.generation.catalog.closed)))


@contextmanager
def _surviving() -> Iterator[None]:
    """A bug must not end a task that runs for as long as the proxy does."""
    try:
        yield
    except Exception as error:
        log_bug(error)


def _too_many(who: str) -> SqlError:
    return SqlError(
        State.TOO_MANY_CONNECTIONS,
        f"{who} has too many connections",
        "Close some, or ask the operator to raise the limit.",
    )
