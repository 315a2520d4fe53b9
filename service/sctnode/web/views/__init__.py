"""Read-only views that the pages, the API and the command line share."""
