"""Runs localstripe on a free loopback port, which it prints, with nothing kept on disk."""

import socket

from aiohttp import web
from localstripe.resources import Store
from localstripe.server import app

Store.dump_to_disk = lambda self: None
listener = socket.create_server(("127.0.0.1", 0))
print(f"Listening for HTTP at address: 127.0.0.1:{listener.getsockname()[1]}", flush=True)
web.run_app(app, sock=listener, print=None)
