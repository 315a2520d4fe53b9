"""The node's configuration: what it holds (`schema`), and how a file and the environment become one (`loading`)."""

from sctnode.config.loading import load_config
from sctnode.config.peers import Archive, Destination, Peer, Source, Tls
from sctnode.config.schema import Config, Limits

__all__ = ["Archive", "Config", "Destination", "Limits", "Peer", "Source", "Tls", "load_config"]
