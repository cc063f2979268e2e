"""A WSGI application that prints."""


def app(environ, start_response):
    print(f"handling {environ['PATH_INFO']!r}")
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [b"hello\n"]
