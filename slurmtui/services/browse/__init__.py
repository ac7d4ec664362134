"""Browsing a cluster's files: listings, previews and editing."""
