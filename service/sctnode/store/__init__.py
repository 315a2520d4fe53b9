"""Received objects: intake, files, classification, and retrieval from archives."""
