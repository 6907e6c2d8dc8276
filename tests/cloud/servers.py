"""`python servers.py NAME` serves on loopback and prints the port, until standard input closes."""

import logging
import os
import sys
import threading


def s3():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    return server.get_host_and_port()[1]


def gcs():
    import functools
    import http.server

    from gcp_storage_emulator import server, storage

    class Handler(server.RequestHandler):
        def do_POST(self):
            # gcsfs sends the chunks of an upload by POST, and the emulator knows only PUT.
            return self.do_PUT() if "upload_id=" in self.path else super().do_POST()

    class Server(http.server.HTTPServer):
        request_queue_size = 256

    handler = functools.partial(Handler, storage.Storage(use_memory_fs=True))
    httpd = Server(("127.0.0.1", 0), handler)
    threading.Thread(target=httpd.serve_forever, daemon=True).start()
    return httpd.server_port


def job_service():
    import grpc._server
    from apache_beam.runners.portability import local_job_service

    # Beam would open its workers' ports on every interface.
    bind = grpc._server._Server.add_insecure_port
    grpc._server._Server.add_insecure_port = lambda server, address: bind(
        server, address.replace("[::]", "localhost")
    )
    job_service.running = local_job_service.LocalJobServicer()
    return job_service.running.start_grpc_server(0)


if __name__ == "__main__":
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    print(globals()[sys.argv[1]](), flush=True)
    sys.stdin.read()
    os._exit(0)
