"""TransferDesk started from the app."""
