"""Gives each gunicorn worker log files of its own. The master's output stays where it is.

cd examples/gunicorn
logsidecar run -- gunicorn app:app
"""

import logsidecar

bind = "127.0.0.1:8000"
workers = 2
accesslog = "-"


def post_fork(server, worker):
    logsidecar.redirect("logs", "web")
