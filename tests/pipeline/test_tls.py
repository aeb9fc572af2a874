import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Security

import sfhdask
from sfhdask.pipeline.cluster.tls import isolate_connections


def connected_pair(security):
    server = security.get_listen_args("scheduler")["ssl_context"]
    client = security.get_connection_args("worker")["ssl_context"]
    near, far = socket.socketpair()
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(client.wrap_socket, far)
        return server.wrap_socket(near, server_side=True), other.result()


def test_a_broken_connection_leaves_the_others_open():
    isolate_connections()
    security = Security.temporary()
    (broken, dead), (healthy, peer) = connected_pair(security), connected_pair(security)
    with broken, healthy, peer:
        dead.close()
        with pytest.raises(OSError):
            broken.send(b"to a worker that died")
        healthy.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(5)
        peer.send(b"alive")
        assert healthy.recv(5) == b"alive"


def test_workers_and_their_nannies_are_protected_too():
    def socket_module():
        return ssl.SSLContext.sslsocket_class.__module__

    with sfhdask.start_cluster(1, processes=True, dashboard_port=0) as client:
        found = [
            *client.run(socket_module).values(),
            *client.run(socket_module, nanny=True).values(),
        ]
    assert found == [isolate_connections.__module__] * 2
