import contextlib
import socket


def free_ports(count):
    """Distinct ports of loopback, for programs that cannot report the one they chose."""
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]
