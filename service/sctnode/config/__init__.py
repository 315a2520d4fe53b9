"""The node's configuration: what it holds (`schema`), and how a file and the environment become one (`loading`)."""

from sctnode.config.loading import load_config
from sctnode.config.schema import Archive, Config, Destination, Limits, Peer, Source, Tls

__all__ = ["Archive", "Config", "Destination", "Limits", "Peer", "Source", "Tls", "load_config"]
