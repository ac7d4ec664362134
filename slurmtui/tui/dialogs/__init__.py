"""The dialogs that open on top of a view."""
