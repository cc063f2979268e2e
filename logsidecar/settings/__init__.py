"""What the user can set, and how it is read."""

from logsidecar.settings.loading import load_settings
from logsidecar.settings.model import (
    PREFIX,
    STATE_DIR_NAME,
    Settings,
    SettingsError,
    SinkSettings,
    mask_url,
)
from logsidecar.settings.sink_options import SinkOptions
