from sctnode.imaging.findings import Finding

__all__ = ["Finding"]
