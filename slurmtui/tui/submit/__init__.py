"""The submit form, and rerunning."""
