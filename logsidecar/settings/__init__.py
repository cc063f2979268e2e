"""What the user can set, and how it is read."""

from logsidecar.settings.loading import load_settings
from logsidecar.settings.model import Settings, SettingsError, SinkSettings

__all__ = ["Settings", "SettingsError", "SinkSettings", "load_settings"]
