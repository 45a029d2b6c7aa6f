"""The proxy as a whole: it accepts clients, holds them to the limits, and shuts down in order."""

import asyncio
import ipaddress
import logging
import secrets
import ssl
import sys
import threading
import traceback
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from dpproxy.engine.answer import Engine
from dpproxy.errors import SqlError, State, UsageError
from dpproxy.ledger.releases import remove_expired
from dpproxy.ledger.schema import open_ledger
from dpproxy.logs import log
from dpproxy.mechanisms.noise import Noise
from dpproxy.mirror.link import MirrorLostError
from dpproxy.mirror.manager import Mirror
from dpproxy.policy.catalog import Catalog
from dpproxy.policy.file import Address, Policy, Tls
from dpproxy.server.answering import Answerer
from dpproxy.server.login import authenticate, budget_defaults, mirror_parameters, read_startup
from dpproxy.server.metrics import Metrics
from dpproxy.server.relay import Relay
from dpproxy.server.router import Router
from dpproxy.server.session import Session
from dpproxy.wire import messages
from dpproxy.wire.messages import Message

_SWEEP_SECONDS = 60
_SHUTTING_DOWN = SqlError(State.SHUTDOWN, "the proxy is shutting down", "Connect again later.")


@asynccontextmanager
async def running(policy: Policy, catalog: Catalog, new_noise: Callable[[], Noise] = Noise) -> AsyncIterator[Address]:
    """Serve until the block ends, then let running statements finish. Gives the address that is listened on."""
    # Plans are walked by recursion, to a depth that limits.nesting bounds.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 60 * policy.limits.nesting))
    threading.stack_size(64 * 2**20)
    tls = load_tls(policy.server.tls) if policy.server.tls else None
    async with open_ledger(policy.server.ledger):
        pass
    async with AsyncExitStack() as stack:
        mirror = Mirror(policy, catalog)
        stack.callback(mirror.stop)
        await asyncio.to_thread(mirror.start)
        proxy = _Proxy(policy, mirror, Engine(policy, catalog, mirror, new_noise), tls)
        stack.push_async_callback(proxy.engine.close)
        stack.push_async_callback(proxy.drain)
        stack.callback(asyncio.create_task(proxy.sweep()).cancel)
        try:
            if policy.server.metrics:
                stack.callback((await proxy.metrics.serve(policy.server.metrics, proxy.failing)).close)
            server = await asyncio.start_server(proxy.accept, *policy.server.listen, backlog=1024)
        except OSError as error:
            raise UsageError(f"Cannot listen: {error.strerror or error}. Choose another address or port.") from None
        stack.callback(server.close)
        addresses = [Address(*each.getsockname()[:2]) for each in server.sockets]
        if not tls and not all(ipaddress.ip_address(each.host).is_loopback for each in addresses):
            log("listening beyond loopback without TLS: statements and answers travel in the clear", logging.WARNING)
        log("listening", host=addresses[0].host, port=addresses[0].port, database=catalog.database, tls=bool(tls))
        yield addresses[0]


def load_tls(tls: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(tls.cert, tls.key, password="")
    except OSError as error:
        raise UsageError(f"server.tls: cannot load {tls.cert} with {tls.key}: {error.strerror or error}") from None
    return context


class _Proxy:
    def __init__(self, policy: Policy, mirror: Mirror, engine: Engine, tls: ssl.SSLContext | None) -> None:
        self.policy, self.limits, self.mirror, self.engine, self.tls = policy, policy.limits, mirror, engine, tls
        self.metrics, self.router = Metrics(), Router([name for _, name in engine.catalog.tables])
        self.connections: dict[asyncio.Task[None], Session | None] = {}
        self.by_key: dict[bytes, Session] = {}
        self.by_role: Counter[str] = Counter()
        self.draining = False

    async def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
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
            log(
                "internal error",
                logging.ERROR,
                kind=type(error).__name__,
                trace=traceback.format_tb(error.__traceback__),
            )
        finally:
            del self.connections[task]
        if last_word and not writer.is_closing():
            writer.write(messages.report("FATAL", last_word).encode())
        writer.close()

    async def _serve(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, task: asyncio.Task[None]
    ) -> None:
        async with asyncio.timeout(self.limits.login_time):
            given = await read_startup(reader, writer, self.tls)
            if isinstance(given, bytes):
                if target := self.by_key.get(given):
                    await target.cancel()
                return
            if self.policy.server.tls and self.policy.server.tls.require and not writer.get_extra_info("ssl_object"):
                raise SqlError(
                    State.NOT_AUTHORIZED, "this proxy requires TLS", "Connect with sslmode=require or stricter."
                )
            try:
                role = await authenticate(reader, writer, self.engine, given.get("user", ""))
            except SqlError as error:
                self.metrics.logins.labels("failed").inc()
                log("login failed", logging.WARNING, peer=writer.get_extra_info("peername"), sqlstate=error.state)
                raise
        if (database := given.get("database") or role.name) != self.engine.catalog.database:
            raise SqlError(
                State.NO_DATABASE,
                f'database "{database}" does not exist',
                f'Connect to "{self.engine.catalog.database}".',
            )
        if self.by_role.total() >= self.limits.connections:
            raise _too_many("the proxy")
        if self.by_role[role.name] >= self.limits.connections_per_role:
            raise _too_many("this role")
        self.metrics.logins.labels("succeeded").inc()
        async with AsyncExitStack() as stack:
            self.by_role[role.name] += 1
            stack.callback(self.by_role.subtract, [role.name])
            stack.enter_context(self.metrics.sessions.track_inprogress())
            link = await self.mirror.connect(role.name, mirror_parameters(role, given))
            stack.callback(link.close)
            relay = Relay(writer, link, self.limits)
            answerer = Answerer(role.name, budget_defaults(role), relay, self.engine, self.metrics)
            answerer.note(" ".join([*given, *given.values()]))
            key = link.key[:4] + secrets.token_bytes(4)
            session = self.connections[task] = self.by_key[key] = Session(
                reader, relay, answerer, self.router, self.limits
            )
            stack.callback(self.by_key.pop, key)
            for message in (*link.greeting, Message(b"K", key), Message(b"Z", b"I")):
                relay.write(message)
            await relay.flush()
            while await session.serve_one():
                if self.draining and session.is_idle:
                    raise _SHUTTING_DOWN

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
                    await remove_expired(connection, self.policy.privacy.reuse_for)
            await asyncio.sleep(_SWEEP_SECONDS)

    async def failing(self) -> list[str]:
        async def ledger() -> None:
            async with self.engine.ledger() as connection:
                await connection.execute("SELECT FROM dpproxy.format")

        async def upstream() -> None:
            async with self.engine.upstream.reader("UTC") as reader:
                await reader.check_tables(list(self.engine.catalog.signatures))

        checks = {"ledger": ledger(), "upstream": upstream(), "mirror": self.mirror.repair()}
        outcomes = await asyncio.gather(
            *(asyncio.wait_for(asyncio.shield(c), 10) for c in checks.values()), return_exceptions=True
        )
        return [name for name, outcome in zip(checks, outcomes, strict=True) if outcome is not None]


def _too_many(who: str) -> SqlError:
    return SqlError(
        State.TOO_MANY_CONNECTIONS,
        f"{who} has too many connections",
        "Close some, or ask the operator to raise the limit.",
    )
