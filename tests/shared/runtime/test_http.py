import asyncio
import socket
import threading

from hashfed.runtime.http import http_thread


def test_a_stop_during_a_request_logs_no_traceback(caplog):
    started = threading.Event()

    async def app(scope, receive, send):
        started.set()
        await asyncio.Event().wait()

    listener = socket.create_server(("127.0.0.1", 0))
    with socket.create_connection(listener.getsockname()) as client:
        with http_thread(app, listener) as thread:
            client.sendall(b"GET / HTTP/1.1\r\nHost: here\r\n\r\n")
            assert started.wait(30)
        thread.join(30)
    assert not thread.is_alive() and not [record for record in caplog.records if record.exc_info]
