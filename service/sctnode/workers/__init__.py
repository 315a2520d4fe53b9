"""Worker processes, their leases and supervision, and the tasks that convert, send and compute dose."""
