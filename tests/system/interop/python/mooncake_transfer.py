"""Writes to a second process through Mooncake's RDMA transport, and reads the bytes back.

The arguments are the two processes' devices.
"""

import ctypes
import multiprocessing
import random
import sys
from multiprocessing.connection import Connection

from mooncake.engine import TransferEngine

SIZE = 2 << 20


def start(device: str) -> tuple[TransferEngine, ctypes.Array]:
    """An engine that needs no metadata server, and a buffer that it has registered."""
    engine, buffer = TransferEngine(), ctypes.create_string_buffer(SIZE)
    assert engine.initialize("127.0.0.1", "P2PHANDSHAKE", "rdma", device) == 0
    assert engine.register_memory(ctypes.addressof(buffer), SIZE) == 0
    return engine, buffer


def serve(device: str, pipe: Connection) -> None:
    engine, buffer = start(device)
    pipe.send((f"127.0.0.1:{engine.get_rpc_port()}", ctypes.addressof(buffer)))
    while length := pipe.recv():
        pipe.send(buffer.raw[:length])


def main() -> None:
    spawner = multiprocessing.get_context("spawn")
    pipe, theirs = spawner.Pipe()
    target = spawner.Process(target=serve, args=(sys.argv[2], theirs), daemon=True)
    target.start()
    engine, buffer = start(sys.argv[1])
    name, remote = pipe.recv()
    for length in (1, 5000, SIZE):
        data, local = random.Random(length).randbytes(length), ctypes.addressof(buffer)
        buffer[:length] = data
        assert engine.transfer_sync_write(name, local, remote, length) == 0
        pipe.send(length)
        assert pipe.recv() == data
        buffer[:length] = bytes(length)
        assert engine.transfer_sync_read(name, local, remote, length) == 0
        assert buffer.raw[:length] == data
    pipe.send(0)
    target.join()
    assert target.exitcode == 0
    print("all data correct")


if __name__ == "__main__":
    main()
