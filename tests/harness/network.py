"""Real connections, made from inside one of a lab's network namespaces."""

import ctypes
import http.client
import os
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CLONE_NEWNET = 0x40000000
# The kernel completes a handshake at once. The answer needs a process to run, which takes longer on a busy machine.
HANDSHAKE_SECONDS, ANSWER_SECONDS = 2, 6


@dataclass(frozen=True)
class Reply:
    status: int
    headers: http.client.HTTPMessage
    text: str


@dataclass(frozen=True)
class Network:
    namespace: Path

    def open_socket(self, address: str, protocol: str = "TCP") -> socket.socket:
        """A socket of `address`'s family. It stays in the namespace, and the thread that went there ends."""

        def open_inside() -> socket.socket:
            with self.namespace.open() as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET) != 0:
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            return socket.socket(family, socket.SOCK_STREAM if protocol == "TCP" else socket.SOCK_DGRAM)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(open_inside).result()

    def who_answers(self, address: str, port: int, protocol: str = "TCP", source_port: int = 0) -> str | None:
        """The name of the `answer` server that this traffic reaches, or None if it is refused or lost."""
        with self.open_socket(address, protocol) as client:
            client.settimeout(HANDSHAKE_SECONDS)
            client.bind(("", source_port))
            try:
                client.connect((address, port))
                client.settimeout(ANSWER_SECONDS)
                if protocol == "UDP":
                    client.send(b"?")
                return client.recv(256).decode()
            except OSError:
                return None

    def request(
        self,
        address: str,
        port: int,
        path: str,
        method: str = "GET",
        body: str | None = None,
        headers: dict[str, str] | None = None,
        tls: ssl.SSLContext | None = None,
        timeout: float = 30,
    ) -> Reply:
        connection = http.client.HTTPConnection(address, port)
        try:
            connection.sock = self.open_socket(address)
            connection.sock.settimeout(timeout)
            connection.sock.connect((address, port))
            if tls:
                connection.sock = tls.wrap_socket(connection.sock, server_hostname=address)
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())
        except http.client.HTTPException as error:
            raise ConnectionError(f"the reply of {address}:{port} broke off: {error!r}") from error
        finally:
            connection.close()
