"""The server: one gateway that speaks HTTP, and replicas of a Serve deployment that run the model.

The gateway holds all that must exist once: the queue, the table of sequences and the statistics.
It makes one call to a replica for a batch, and repeats a call whose replica died. In `deployment`
it is a deployment too, and calls through Serve's handles. In `offramp serve` it is the command's
own process, and calls through a socket.
"""
