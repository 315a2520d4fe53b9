from clinic.fixtures import bench

__all__ = ["bench"]
