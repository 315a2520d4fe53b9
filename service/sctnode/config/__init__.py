"""The node's configuration: what it holds (`schema`), and how a file and the environment become one (`loading`)."""

from sctnode.config.loading import load_config
from sctnode.config.schema import Config, Destination, Limits, Source

__all__ = ["Config", "Destination", "Limits", "Source", "load_config"]
