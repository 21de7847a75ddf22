"""Closes the one port that Ray Serve opens to the network whatever it is told."""

import ray


def keep_replica_on_loopback() -> None:
    """On a node that is on loopback. To be called as the replica is constructed.

    After that, Serve starts a gRPC server in each replica, on all interfaces. It has no setting
    for the address, so this replaces the function that binds it, in this process alone.
    """
    address = ray.util.get_node_ip_address()
    if address in ("127.0.0.1", "::1"):
        from ray.serve._private import replica

        bind = replica.add_port_to_grpc_server
        host = f"[{address}]" if ":" in address else address
        replica.add_port_to_grpc_server = lambda server, _: bind(server, f"{host}:0")
