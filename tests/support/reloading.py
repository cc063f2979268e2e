"""A sidecar whose settings a test changes while it runs."""

import json

from tests.support.mounted import mount
from tests.support.sidecar import cli

CHANGED, REFUSED = "settings changed", "is refused"


class Running:
    """A sidecar whose settings are in a mounted directory."""

    def __init__(self, sidecars, logs, variables):
        self._sidecars, self._logs, self._variables = sidecars, logs, variables
        self.directory = logs.with_name("settings")

    def start(self, **settings):
        self._write(settings)
        self.sidecar = self._sidecars.start(
            self._logs, settings_from=self.directory, **self._variables
        ).ready()
        return self

    def _write(self, settings):
        """A name in capitals is a whole variable."""
        names = (name if name.isupper() else f"LOGSIDECAR_{name.upper()}" for name in settings)
        mount(self.directory, dict(zip(names, map("{}\n".format, settings.values()), strict=True)))

    def change(self, says=CHANGED, **settings):
        times = self.sidecar.stderr.count(says)
        self._write(settings)
        self.sidecar.wait_until_said(says, times + 1)

    def status(self, *args):
        result = cli("status", self._logs, *args, settings_from=self.directory)
        assert result.returncode == 0, result.stdout + result.stderr
        return json.loads(result.stdout) if args else result.stdout

    def stop(self):
        assert self.sidecar.stop() == 0
        assert "bug" not in self.sidecar.stderr
        return self.status("--json", "--verify")


def takes_one_part(receiver):
    """Answers that leave a batch of 1,000 records half through."""
    return lambda request: 503 if receiver.records else 413 if len(request.records) > 300 else 200
