"""The JSON API. It answers with the views that the pages are rendered from."""
